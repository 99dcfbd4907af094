//! A tiny BERT with random weights, and its definition in plain arithmetic.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::json;

use crate::rank::dot;

const WIDTH: usize = 8;
const HEAD: usize = 4;
const LAYER: &str = "encoder.layer.0";

pub struct Reference(HashMap<String, (Vec<usize>, Vec<f32>)>);

/// Writes the model's files.
pub fn tiny_model(folder: &Path) -> Reference {
    let config = json!({
        "hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": WIDTH / HEAD,
        "intermediate_size": WIDTH, "hidden_act": "gelu", "max_position_embeddings": 6,
        "layer_norm_eps": 1e-12, "model_type": "bert",
    });
    let vocabulary = json!({"?": 0, "green": 1, "tea": 2, "茶": 3});
    let tokenizer = json!({
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"},
    });
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
    fs::write(folder.join("tokenizer.json"), tokenizer.to_string()).unwrap();

    let (mut random, mut tensors) = (fastrand::Rng::with_seed(7), HashMap::new());
    let mut add = |name: String, shape: &[usize], mean: f32| {
        let values = (0..shape.iter().product()).map(|_| mean + random.f32() - 0.5);
        tensors.insert(name, (shape.to_vec(), Vec::from_iter(values)));
    };
    for (table, rows) in [("word", 4), ("position", 6), ("token_type", 2)] {
        add(format!("embeddings.{table}_embeddings.weight"), &[rows, WIDTH], 0.0);
    }
    for owner in ["embeddings", &format!("{LAYER}.attention.output"), &format!("{LAYER}.output")] {
        add(format!("{owner}.LayerNorm.weight"), &[WIDTH], 1.0);
        add(format!("{owner}.LayerNorm.bias"), &[WIDTH], 0.0);
    }
    let attention = ["self.query", "self.key", "self.value", "output.dense"];
    let attention = attention.map(|name| format!("attention.{name}"));
    for name in attention.iter().map(String::as_str).chain(["intermediate.dense", "output.dense"]) {
        add(format!("{LAYER}.{name}.weight"), &[WIDTH, WIDTH], 0.0);
        add(format!("{LAYER}.{name}.bias"), &[WIDTH], 0.0);
    }

    let bytes = |values: &[f32]| Vec::from_iter(values.iter().flat_map(|it| it.to_le_bytes()));
    let encoded =
        Vec::from_iter(tensors.iter().map(|(name, it)| (name, it.0.clone(), bytes(&it.1))));
    let views = encoded.iter().map(|(name, shape, bytes)| {
        (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap())
    });
    safetensors::serialize_to_file(views, None, &folder.join("model.safetensors")).unwrap();
    Reference(tensors)
}

impl Reference {
    pub fn embed(&self, tokens: &[usize]) -> Vec<f32> {
        let row = |table: &str, row: usize| {
            &self.0[&format!("embeddings.{table}_embeddings.weight")].1[row * WIDTH..][..WIDTH]
        };
        let inputs = Vec::from_iter(tokens.iter().enumerate().map(|(position, &token)| {
            let placed = sum(row("position", position), row("token_type", 0));
            self.norm("embeddings", &sum(row("word", token), &placed))
        }));
        let mut pooled = vec![0.0; WIDTH];
        for input in &inputs {
            let attended = self.dense("attention.output.dense", &self.attend(input, &inputs));
            let attended = self.norm(&format!("{LAYER}.attention.output"), &sum(&attended, input));
            let gelu =
                |x: f32| x / 2.0 * (1.0 + (0.797_884_6 * (x + 0.044_715 * x.powi(3))).tanh());
            let inner = self.dense("intermediate.dense", &attended).into_iter().map(gelu);
            let output = self.dense("output.dense", &Vec::from_iter(inner));
            pooled = sum(&pooled, &self.norm(&format!("{LAYER}.output"), &sum(&output, &attended)));
        }
        super::normalize(&mut pooled);
        pooled
    }

    fn attend(&self, input: &[f32], all: &[Vec<f32>]) -> Vec<f32> {
        let query = self.dense("attention.self.query", input);
        let mix = |column: usize| {
            let head = column / HEAD * HEAD..(column / HEAD + 1) * HEAD;
            let (mut total, mut mixed) = (0.0, 0.0);
            for other in all {
                let key = self.dense("attention.self.key", other);
                let score = dot(&query[head.clone()], &key[head.clone()]) / (HEAD as f32).sqrt();
                total += score.exp();
                mixed += score.exp() * self.dense("attention.self.value", other)[column];
            }
            mixed / total
        };
        (0..WIDTH).map(mix).collect()
    }

    fn dense(&self, name: &str, input: &[f32]) -> Vec<f32> {
        let [weights, bias] = self.parameters(&format!("{LAYER}.{name}"));
        weights.chunks(WIDTH).zip(bias).map(|(row, bias)| dot(row, input) + bias).collect()
    }

    fn norm(&self, owner: &str, input: &[f32]) -> Vec<f32> {
        let [scale, bias] = self.parameters(&format!("{owner}.LayerNorm"));
        let mean = input.iter().sum::<f32>() / WIDTH as f32;
        let deviation =
            (input.iter().map(|x| (x - mean).powi(2)).sum::<f32>() / WIDTH as f32).sqrt();
        (0..WIDTH).map(|at| (input[at] - mean) / deviation * scale[at] + bias[at]).collect()
    }

    fn parameters(&self, name: &str) -> [&[f32]; 2] {
        ["weight", "bias"].map(|part| self.0[&format!("{name}.{part}")].1.as_slice())
    }
}

fn sum(a: &[f32], b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}
