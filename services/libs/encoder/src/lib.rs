//! Runs a BERT encoder on the CPU.
//!
//! The texts of a batch are laid end to end in one matrix, with a row for each token, so nothing is
//! spent on padding. Only attention looks at one text at a time.
//!
//! This is a crate of its own so that a debug build can optimise it.

mod attention;
mod layer;
mod linear;
mod rotation;
mod weights;

use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;

use self::layer::{Layer, LayerNorm};
use self::linear::Kernels;
use self::weights::Weights;

const WORDS: &str = "embeddings.word_embeddings.weight";

/// What the encoder needs of a model's `config.json`.
#[derive(Deserialize)]
pub struct Config {
    pub max_position_embeddings: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    hidden_act: Activation,
    layer_norm_eps: f32,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Activation {
    Gelu,
    #[serde(alias = "gelu_new", alias = "gelu_pytorch_tanh")]
    GeluApproximate,
    Relu,
}

/// How the vectors of a text's tokens become one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    Mean,
    FirstToken,
}

pub struct Encoder {
    /// The table of word vectors is most of a multilingual model, and any one user needs little
    /// of it. So it stays in the file, and rows are read as they are needed.
    weights: Weights,
    /// Position and segment embeddings, summed.
    positions: Vec<f32>,
    norm: LayerNorm,
    layers: Vec<Layer>,
    width: usize,
}

impl Encoder {
    /// Reads a file of `safetensors`.
    pub fn load(path: &Path, config: &Config) -> Result<Self> {
        let (weights, kernels, width) =
            (Weights::open(path)?, Kernels::default(), config.hidden_size);
        ensure!(
            width > 0 && width.is_multiple_of(config.num_attention_heads),
            "its hidden size is no multiple of its heads"
        );
        let shape = [config.max_position_embeddings, width];
        let mut positions = weights.tensor("embeddings.position_embeddings.weight", &shape)?;
        let segment = weights.row("embeddings.token_type_embeddings.weight", 0, width)?;
        positions.chunks_exact_mut(width).for_each(|position| add(position, &segment));
        let layers = (0..config.num_hidden_layers).map(|number| {
            Layer::load(&weights, &format!("encoder.layer.{number}"), config, &kernels)
        });
        Ok(Self {
            norm: LayerNorm::load(&weights, "embeddings.LayerNorm", config)?,
            layers: layers.collect::<Result<_>>()?,
            weights,
            positions,
            width,
        })
    }

    /// A vector for each text, which is given as its tokens. Only its direction has a meaning, and a
    /// text without tokens gets zeros.
    pub fn encode(&self, texts: &[Vec<u32>], pooling: Pooling) -> Result<Vec<Vec<f32>>> {
        let lengths = Vec::from_iter(texts.iter().map(Vec::len));
        let mut states = self.embed_tokens(texts)?;
        if !states.is_empty() {
            let kernels = Kernels::default();
            for layer in &self.layers {
                states = layer.forward(&states, &lengths, &kernels)?;
            }
        }
        let mut tokens = states.chunks_exact(self.width);
        let pool = |length: usize| {
            let mut sum = vec![0.0; self.width];
            for (position, token) in tokens.by_ref().take(length).enumerate() {
                if position == 0 || pooling == Pooling::Mean {
                    add(&mut sum, token);
                }
            }
            sum
        };
        Ok(lengths.into_iter().map(pool).collect())
    }

    fn embed_tokens(&self, texts: &[Vec<u32>]) -> Result<Vec<f32>> {
        let mut states = Vec::new();
        for text in texts {
            ensure!(text.len() * self.width <= self.positions.len(), "a text has too many tokens");
            for (&token, position) in text.iter().zip(self.positions.chunks_exact(self.width)) {
                let mut state = self.weights.row(WORDS, token as usize, self.width)?;
                add(&mut state, position);
                states.extend(state);
            }
        }
        self.norm.apply(&mut states);
        Ok(states)
    }
}

fn add(sum: &mut [f32], other: &[f32]) {
    sum.iter_mut().zip(other).for_each(|(sum, other)| *sum += other);
}
