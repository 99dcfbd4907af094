//! A dense layer, multiplied in 8-bit integers. Nearly all of the encoder's time goes here.
//!
//! Each output's weights have a scale of their own, and so has each token. A text's vector
//! therefore does not depend on the other texts of its batch.

use anyhow::Result;
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix, QuantParams};
use rten_simd::SimdOp;
use rten_tensor::NdTensorView;
use rten_vecmath::{MinMax, Quantize};

use crate::rotation::rotate;

/// The matrix kernels that suit this processor.
#[derive(Default)]
pub struct Kernels {
    pub float: GemmExecutor<f32>,
    integer: GemmExecutor<u8, i8, i32>,
}

pub struct Linear {
    weights: PackedBMatrix<i8>,
    scales: Vec<f32>,
    bias: Vec<f32>,
}

impl Linear {
    /// `weights` has a row for each output, as PyTorch stores it.
    pub fn new(mut weights: Vec<f32>, bias: Vec<f32>, kernels: &Kernels) -> Self {
        let inputs = weights.len() / bias.len();
        // Without VNNI, x86 adds two products in 16 bits, which 7-bit weights cannot overflow.
        let largest = if kernels.integer.may_saturate() { 64.0 } else { 127.0 };
        let (mut rounded, mut scales) = (Vec::with_capacity(weights.len()), Vec::new());
        for row in weights.chunks_exact_mut(inputs) {
            rotate(row);
            let (low, high) = MinMax::new(row).dispatch();
            let scale = (high.max(-low) / largest).max(f32::MIN_POSITIVE);
            rounded.extend(row.iter().map(|weight| (weight / scale).round() as i8));
            scales.push(scale);
        }
        let matrix = NdTensorView::from_data([bias.len(), inputs], rounded.as_slice());
        Self { weights: kernels.integer.prepack_b(matrix.transposed()), scales, bias }
    }

    /// A row of outputs for each row of `input`.
    pub fn forward(&self, input: &[f32], kernels: &Kernels) -> Result<Vec<f32>> {
        let (inputs, outputs) = (self.weights.rows(), self.weights.cols());
        let rows = input.len() / inputs;
        let mut rounded = Vec::with_capacity(input.len());
        let (scales, zero_points): (Vec<_>, Vec<_>) =
            input.chunks_exact(inputs).map(|row| quantize(row, &mut rounded)).unzip();

        let mut products = vec![0; rows * outputs];
        kernels.integer.gemm(
            &mut products,
            GemmInputA::Unpacked(NdTensorView::from_data([rows, inputs], rounded.as_slice())),
            GemmInputB::Packed(&self.weights),
            GemmOptions {
                a_quant: Some(QuantParams { zero_point: &zero_points }),
                ..Default::default()
            },
        )?;
        let mut output = Vec::with_capacity(products.len());
        for (row, row_scale) in products.chunks_exact(outputs).zip(scales) {
            let columns = row.iter().zip(&self.scales).zip(&self.bias);
            output.extend(
                columns.map(|((&product, scale), bias)| product as f32 * scale * row_scale + bias),
            );
        }
        Ok(output)
    }
}

/// Appends `row`, rotated, as bytes that span its range, and returns their scale and zero point.
fn quantize(row: &[f32], rounded: &mut Vec<u8>) -> (f32, u8) {
    let row = &mut row.to_vec();
    rotate(row);
    let (low, high) = MinMax::new(row).dispatch();
    let (low, high) = (low.min(0.0), high.max(0.0));
    let scale = ((high - low) / 255.0).max(f32::MIN_POSITIVE);
    let zero_point = (-low / scale).round() as u8;
    let mut scratch = Vec::with_capacity(row.len());
    let scratch = &mut scratch.spare_capacity_mut()[..row.len()];
    rounded.extend_from_slice(Quantize::new(row, scratch, 1.0 / scale, zero_point).dispatch());
    (scale, zero_point)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exact(weights: &[f32], input: &[f32], inputs: usize) -> Vec<f32> {
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        let rows = input.chunks(inputs);
        rows.flat_map(|row| weights.chunks(inputs).map(|output| dot(row, output) + 1.0)).collect()
    }

    fn assert_close(weights: &[f32], input: &[f32], inputs: usize) {
        let (kernels, outputs) = (Kernels::default(), weights.len() / inputs);
        let found =
            Linear::new(weights.to_vec(), vec![1.0; outputs], &kernels).forward(input, &kernels);
        let (found, exact) = (found.unwrap(), exact(weights, input, inputs));
        assert_eq!(found.len(), exact.len());
        for (found, exact) in found.chunks(outputs).zip(exact.chunks(outputs)) {
            let error: f32 = found.iter().zip(exact).map(|(a, b)| (a - b).powi(2)).sum();
            let size: f32 = exact.iter().map(|it| it * it).sum();
            assert!(error < size * 1e-3, "{error} of {size}");
        }
    }

    #[test]
    fn a_small_token_keeps_its_precision_beside_a_large_one() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut numbers =
            |count, scale| Vec::from_iter((0..count).map(|_| (random.f32() - 0.5) * scale));
        for rows in [1, 7] {
            let input = [numbers(1100, 1000.0), numbers((rows - 1) * 1100, 1.0)].concat();
            assert_close(&numbers(1100 * 37, 1.0), &input, 1100);
        }
    }

    #[test]
    fn the_largest_products_do_not_saturate() {
        assert_close(&[[1.0; 64], [-1.0; 64]].concat(), &[5.0; 128], 64);
    }
}
