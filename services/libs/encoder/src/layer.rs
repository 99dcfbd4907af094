//! One layer of the encoder: attention, then a feed-forward network.

use anyhow::Result;
use rten_simd::{SimdOp, SimdUnaryOp};
use rten_vecmath::{ApproxGelu, Gelu, Normalize, NormalizeOptions, Sum, SumSquareSub};

use crate::attention::attend;
use crate::linear::{Kernels, Linear};
use crate::weights::Weights;
use crate::{Activation, Config, add};

pub struct Layer {
    /// Gives queries, keys and values in one multiplication.
    projection: Linear,
    attention_output: Linear,
    attention_norm: LayerNorm,
    expansion: Linear,
    contraction: Linear,
    output_norm: LayerNorm,
    activation: Activation,
    /// The hidden size, and the heads that share it.
    shape: (usize, usize),
}

impl Layer {
    pub fn load(
        weights: &Weights,
        prefix: &str,
        config: &Config,
        kernels: &Kernels,
    ) -> Result<Self> {
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        let linear = |names: &[&str], outputs: usize, inputs: usize| -> Result<Linear> {
            let (mut matrix, mut bias) = (Vec::new(), Vec::new());
            for name in names {
                matrix.extend(
                    weights.tensor(&format!("{prefix}.{name}.weight"), &[outputs, inputs])?,
                );
                bias.extend(weights.tensor(&format!("{prefix}.{name}.bias"), &[outputs])?);
            }
            Ok(Linear::new(matrix, bias, kernels))
        };
        let norm = |name: &str| LayerNorm::load(weights, &format!("{prefix}.{name}"), config);
        let parts = ["attention.self.query", "attention.self.key", "attention.self.value"];
        Ok(Self {
            projection: linear(&parts, width, width)?,
            attention_output: linear(&["attention.output.dense"], width, width)?,
            attention_norm: norm("attention.output.LayerNorm")?,
            expansion: linear(&["intermediate.dense"], inner, width)?,
            contraction: linear(&["output.dense"], width, inner)?,
            output_norm: norm("output.LayerNorm")?,
            activation: config.hidden_act,
            shape: (width, config.num_attention_heads),
        })
    }

    /// `input` has a row for each token of texts that have `lengths` tokens.
    pub fn forward(&self, input: &[f32], lengths: &[usize], kernels: &Kernels) -> Result<Vec<f32>> {
        let projected = self.projection.forward(input, kernels)?;
        let mixed = attend(&projected, lengths, self.shape, &kernels.float)?;
        let mut attended = self.attention_output.forward(&mixed, kernels)?;
        add(&mut attended, input);
        self.attention_norm.apply(&mut attended);

        let mut expanded = self.expansion.forward(&attended, kernels)?;
        match self.activation {
            Activation::Gelu => Gelu {}.map_mut(&mut expanded),
            Activation::GeluApproximate => ApproxGelu {}.map_mut(&mut expanded),
            Activation::Relu => expanded.iter_mut().for_each(|value| *value = value.max(0.0)),
        }
        let mut output = self.contraction.forward(&expanded, kernels)?;
        add(&mut output, &attended);
        self.output_norm.apply(&mut output);
        Ok(output)
    }
}

pub struct LayerNorm {
    scale: Vec<f32>,
    bias: Vec<f32>,
    epsilon: f32,
}

impl LayerNorm {
    pub fn load(weights: &Weights, prefix: &str, config: &Config) -> Result<Self> {
        // Models that were converted from TensorFlow keep its names.
        let is_converted = weights.has(&format!("{prefix}.gamma"));
        let names = if is_converted { ["gamma", "beta"] } else { ["weight", "bias"] };
        let [scale, bias] =
            names.map(|name| weights.tensor(&format!("{prefix}.{name}"), &[config.hidden_size]));
        Ok(Self { scale: scale?, bias: bias?, epsilon: config.layer_norm_eps })
    }

    pub fn apply(&self, rows: &mut [f32]) {
        let width = self.scale.len();
        for row in rows.chunks_exact_mut(width) {
            let mean = Sum::new(row).dispatch() / width as f32;
            let variance = SumSquareSub::new(row, mean).dispatch() / width as f32;
            let options = NormalizeOptions {
                pre_scale_bias: mean,
                scale: (variance + self.epsilon).sqrt().recip(),
                element_scale: Some(&self.scale),
                bias: 0.0,
                element_bias: Some(&self.bias),
            };
            Normalize::new_mut(row, options).dispatch();
        }
    }
}
