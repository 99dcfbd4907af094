//! A sentence-transformers model of the BERT family: its files, its tokenizer and its encoder.

use std::path::Path;

use anyhow::{Context, Error, ensure};
use reins_encoder::{Config, Encoder, Pooling};
use tokenizers::{PostProcessor, Tokenizer, TruncationDirection};

use super::pooling::{self, MODULES_FILE, POOLING_FILE, read_json};

pub(super) const WEIGHTS: &str = "model.safetensors";
pub(super) const REQUIRED_FILES: [&str; 3] = ["config.json", "tokenizer.json", WEIGHTS];
pub(super) const OPTIONAL_FILES: [&str; 3] = [SENTENCE_FILE, POOLING_FILE, MODULES_FILE];

const SENTENCE_FILE: &str = "sentence_bert_config.json";

pub(super) struct Bert {
    tokenizer: Tokenizer,
    /// The most tokens that the model reads at once.
    max_length: usize,
    encoder: Encoder,
    pooling: Pooling,
}

impl Bert {
    pub(super) fn load(folder: &Path) -> anyhow::Result<Self> {
        let config = read_json(folder, "config.json")?;
        let family = config["model_type"].as_str().unwrap_or("bert");
        ensure!(family == "bert", "it is a {family} model; serve it and set --embedding-url");
        let config: Config =
            serde_json::from_value(config).context("its config.json is unusable")?;
        let (sentence, pooling) = (read_json(folder, SENTENCE_FILE)?, pooling::read(folder)?);

        let mut tokenizer =
            Tokenizer::from_file(folder.join("tokenizer.json")).map_err(Error::from_boxed)?;
        let max_length = sentence["max_seq_length"].as_u64().map_or(usize::MAX, |n| n as usize);
        let max_length = max_length.min(config.max_position_embeddings);
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
        let encoder = Encoder::load(&folder.join(WEIGHTS), &config)?;
        Ok(Self { tokenizer, max_length, encoder, pooling })
    }

    /// The tokens of a text, in up to `most` windows that the model can read. They overlap, so that
    /// a short sentence is whole in one of them.
    pub(super) fn windows(&self, text: &str, most: usize) -> anyhow::Result<Vec<Vec<u32>>> {
        let mut words = self.tokenizer.encode_fast(text, false).map_err(Error::from_boxed)?;
        let marks = self.tokenizer.get_post_processor().map_or(0, |it| it.added_tokens(false));
        let room = self.max_length.saturating_sub(marks).max(1);
        words.truncate(room, room / 8, TruncationDirection::Right);
        let later = words.take_overflowing();
        let mark = |window| {
            let marked =
                self.tokenizer.post_process(window, None, true).map_err(Error::from_boxed)?;
            Ok(marked.get_ids().to_vec())
        };
        [words].into_iter().chain(later).take(most).map(mark).collect()
    }

    pub(super) fn encode(&self, windows: &[Vec<u32>]) -> anyhow::Result<Vec<Vec<f32>>> {
        self.encoder.encode(windows, self.pooling)
    }
}
