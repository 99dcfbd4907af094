//! A few of a token's numbers are far larger than the rest, and would leave those only a few of the
//! 256 steps of a byte. A Hadamard rotation spreads them out. Applied to both a token and a row of
//! weights, it does not change their product.

const BLOCK: usize = 128;
/// Numbers that are this far apart are mixed, so that neighbours can share a vector instruction.
const STRIDE: usize = 4;

/// What is left over after the last whole block stays as it is.
pub fn rotate(row: &mut [f32]) {
    let scale = ((BLOCK / STRIDE) as f32).sqrt().recip();
    for block in row.as_chunks_mut::<BLOCK>().0 {
        mix::<STRIDE>(block);
        mix::<8>(block);
        mix::<16>(block);
        mix::<32>(block);
        mix::<64>(block);
        block.iter_mut().for_each(|value| *value *= scale);
    }
}

fn mix<const DISTANCE: usize>(block: &mut [f32; BLOCK]) {
    for [low, high] in block.as_chunks_mut::<DISTANCE>().0.as_chunks_mut().0 {
        for (a, b) in low.iter_mut().zip(high) {
            (*a, *b) = (*a + *b, *a - *b);
        }
    }
}
