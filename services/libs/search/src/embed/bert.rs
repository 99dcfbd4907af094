//! Runs a sentence-transformers model of the BERT family on the CPU.

use std::fs;
use std::path::Path;

use anyhow::{Context, Error, ensure};
use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, IndexOp, Module, Tensor};
use candle_nn::{LayerNorm, VarBuilder};
use candle_transformers::models::bert::{BertEncoder, Config};
use tokenizers::{Tokenizer, TruncationParams};

use super::pooling::{MODULES_FILE, POOLING_FILE, Pooling, read_json};

pub(super) const WEIGHTS: &str = "model.safetensors";
pub(super) const REQUIRED_FILES: [&str; 3] = ["config.json", "tokenizer.json", WEIGHTS];
pub(super) const OPTIONAL_FILES: [&str; 3] = [SENTENCE_FILE, POOLING_FILE, MODULES_FILE];

const SENTENCE_FILE: &str = "sentence_bert_config.json";
const WORDS: &str = "embeddings.word_embeddings.weight";

pub(super) struct Bert {
    tokenizer: Tokenizer,
    /// The table of word vectors is most of a multilingual model, and any one user needs little
    /// of it. So it stays in the file, and rows are read as they are needed.
    weights: MmapedSafetensors,
    /// Position and segment embeddings, summed.
    positions: Tensor,
    norm: LayerNorm,
    encoder: BertEncoder,
    pooling: Pooling,
}

impl Bert {
    pub(super) fn load(folder: &Path) -> anyhow::Result<Self> {
        let config: Config = serde_json::from_slice(&fs::read(folder.join("config.json"))?)?;
        let family = config.model_type.as_deref().unwrap_or("bert");
        ensure!(family == "bert", "it is a {family} model; serve it and set --embedding-url");
        let (sentence, pooling) = (read_json(folder, SENTENCE_FILE)?, Pooling::read(folder)?);

        let mut tokenizer =
            Tokenizer::from_file(folder.join("tokenizer.json")).map_err(Error::from_boxed)?;
        let max_length = sentence["max_seq_length"].as_u64().map_or(usize::MAX, |n| n as usize);
        let max_length = max_length.min(config.max_position_embeddings);
        tokenizer
            .with_padding(None)
            .with_truncation(Some(TruncationParams { max_length, ..Default::default() }))
            .map_err(Error::from_boxed)?;

        let path = folder.join(WEIGHTS);
        let layers = VarBuilder::from_backend(Box::new(map(&path)?), DType::F32, Device::Cpu);
        let table = |name: &str| layers.get_unchecked(&format!("embeddings.{name}.weight"));
        let norm = layers.pp("embeddings.LayerNorm");
        Ok(Self {
            tokenizer,
            weights: map(&path)?,
            positions: table("position_embeddings")?
                .broadcast_add(&table("token_type_embeddings")?.i(0)?)?,
            norm: candle_nn::layer_norm(config.hidden_size, config.layer_norm_eps, norm)?,
            encoder: BertEncoder::load(layers.pp("encoder"), &config)?,
            pooling,
        })
    }

    pub(super) fn embed(&self, texts: &[String]) -> anyhow::Result<Vec<Vec<f32>>> {
        let encode = |text: &String| self.tokenizer.encode_fast(text.as_str(), true);
        let encodings: Vec<_> =
            texts.iter().map(encode).collect::<Result<_, _>>().map_err(Error::from_boxed)?;
        let width = encodings.iter().map(|encoding| encoding.len()).max().unwrap_or(0);
        let (mut tokens, mut mask) = (Vec::new(), Vec::new());
        for encoding in &encodings {
            tokens.extend(encoding.get_ids());
            mask.resize(tokens.len(), 0.0);
            tokens.resize(tokens.len() + width - encoding.len(), 0);
            mask.resize(tokens.len(), f32::MIN);
        }

        let input = self.words(&tokens)?.reshape((texts.len(), width, ()))?;
        let input = self.norm.forward(&input.broadcast_add(&self.positions.i(..width)?)?)?;
        let mask = Tensor::from_vec(mask, (texts.len(), 1, 1, width), &Device::Cpu)?;
        let output = self.encoder.forward(&input, &mask)?;
        let pooled = encodings.iter().enumerate().map(|(row, encoding)| {
            let length = if self.pooling == Pooling::FirstToken { 1 } else { encoding.len() };
            Ok(output.i((row, ..length))?.mean(0)?.to_vec1()?)
        });
        pooled.collect()
    }

    fn words(&self, tokens: &[u32]) -> anyhow::Result<Tensor> {
        let table = self.weights.get(WORDS)?;
        let &[count, size] = table.shape() else { anyhow::bail!("{WORDS} is not a table") };
        let mut bytes = Vec::new();
        for &token in tokens {
            let row = table.data().chunks_exact(table.data().len() / count).nth(token as usize);
            bytes.extend(row.context("the tokenizer does not belong to the weights")?);
        }
        let shape = [tokens.len(), size];
        let rows = Tensor::from_raw_buffer(&bytes, table.dtype().try_into()?, &shape, &Device::Cpu);
        Ok(rows?.to_dtype(DType::F32)?)
    }
}

#[expect(unsafe_code, reason = "a mapped file")]
fn map(path: &Path) -> candle_core::Result<MmapedSafetensors> {
    // SAFETY: the mapping is sound while nobody writes to the file. A download renames a finished
    // file into place, and never opens it again.
    unsafe { MmapedSafetensors::new(path) }
}
