//! Self-attention within each text of a batch.

use anyhow::Result;
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions};
use rten_simd::SimdOp;
use rten_tensor::NdTensorView;
use rten_vecmath::Softmax;

/// Each row of `projected` has a token's query, key and value, of `width` numbers each. The texts
/// have `lengths` tokens. The result has a row of `width` for each token.
pub fn attend(
    projected: &[f32],
    lengths: &[usize],
    (width, heads): (usize, usize),
    kernel: &GemmExecutor<f32>,
) -> Result<Vec<f32>> {
    let (size, mut output) = (width / heads, vec![0.0; projected.len() / 3]);
    let (mut scores, mut mixed, mut first) = (Vec::new(), Vec::new(), 0);
    for &length in lengths.iter().filter(|&&length| length > 0) {
        let text = &projected[first * 3 * width..][..length * 3 * width];
        let text = NdTensorView::from_data([length, 3, heads, size], text);
        scores.resize(length * length, 0.0);
        mixed.resize(length * size, 0.0);
        for head in 0..heads {
            let [queries, keys, values] = [0, 1, 2].map(|part| text.slice((.., part, head, ..)));
            kernel.gemm(
                &mut scores,
                GemmInputA::Unpacked(queries),
                GemmInputB::Unpacked(keys.transposed()),
                GemmOptions { alpha: (size as f32).sqrt().recip(), ..Default::default() },
            )?;
            for row in scores.chunks_exact_mut(length) {
                Softmax::new_mut(row).dispatch();
            }
            kernel.gemm(
                &mut mixed,
                GemmInputA::Unpacked(NdTensorView::from_data([length, length], scores.as_slice())),
                GemmInputB::Unpacked(values),
                GemmOptions::default(),
            )?;
            let rows = output[first * width..].chunks_exact_mut(width);
            for (row, mixed) in rows.zip(mixed.chunks_exact(size)) {
                row[head * size..][..size].copy_from_slice(mixed);
            }
        }
        first += length;
    }
    Ok(output)
}
