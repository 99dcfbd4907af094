//! Reads tensors from a mapped `safetensors` file.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use memmap2::Mmap;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};

pub struct Weights {
    file: Mmap,
    metadata: Metadata,
    /// Where the tensors begin in the file.
    start: usize,
}

impl Weights {
    #[expect(unsafe_code, reason = "a mapped file")]
    pub fn open(path: &Path) -> Result<Self> {
        // SAFETY: the mapping is sound while nobody writes to the file. A download renames a
        // finished file into place, and never opens it again.
        let file = unsafe { Mmap::map(&File::open(path)?)? };
        let (header, metadata) = SafeTensors::read_metadata(&file)?;
        Ok(Self { file, metadata, start: size_of::<u64>() + header })
    }

    pub fn has(&self, name: &str) -> bool {
        self.metadata.info(name).is_some()
    }

    /// A whole tensor, which must have this shape.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let (info, bytes) = self.find(name)?;
        ensure!(
            info.shape == shape,
            "its {name} has the shape {:?}, and not {shape:?}",
            info.shape
        );
        floats(bytes, info.dtype)
    }

    /// One row of a table whose rows have `width` numbers.
    pub fn row(&self, name: &str, row: usize, width: usize) -> Result<Vec<f32>> {
        let (info, bytes) = self.find(name)?;
        let has_row = matches!(info.shape[..], [rows, columns] if row < rows && columns == width);
        ensure!(has_row, "its {name} does not belong to its tokenizer and configuration");
        let length = bytes.len() / info.shape[0];
        floats(&bytes[row * length..][..length], info.dtype)
    }

    fn find(&self, name: &str) -> Result<(&TensorInfo, &[u8])> {
        let info = self.metadata.info(name).with_context(|| format!("it has no tensor {name}"))?;
        let (from, to) = info.data_offsets;
        Ok((info, &self.file[self.start + from..self.start + to]))
    }
}

fn floats(bytes: &[u8], kind: Dtype) -> Result<Vec<f32>> {
    let halves = bytes.as_chunks().0.iter().copied();
    Ok(match kind {
        Dtype::F32 => bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect(),
        Dtype::F16 => halves.map(|half| f16::from_le_bytes(half).to_f32()).collect(),
        Dtype::BF16 => halves.map(|half| bf16::from_le_bytes(half).to_f32()).collect(),
        other => bail!("its weights are {other}, and must be F32, F16 or BF16"),
    })
}
