//! Combines the evidence of words and of meaning.

/// How many of the items nearest in meaning a ranking needs.
pub const NEAREST: usize = 50;

/// What a difference in cosine is worth, beside a damped BM25 score.
const MEANING: f32 = 14.0;

/// The [`NEAREST`] of some numbered unit vectors, with their cosines to `query`.
pub fn nearest<'a>(
    query: &[f32],
    vectors: impl IntoIterator<Item = (usize, &'a [f32])>,
) -> Vec<(usize, f32)> {
    best(vectors.into_iter().map(|(item, vector)| (item, dot(query, vector))).collect(), NEAREST)
}

/// Every item's score, from its BM25 score and from the cosines of the `nearest` items. Those may
/// be none. Zero means that there is no evidence for the item.
///
/// Fusing by rank, or scaling each side to one, would forget how strong its evidence is. Here a
/// rare word that matches outweighs a vague likeness, and a stray match does not.
pub fn fuse(mut lexical: Vec<f32>, nearest: &[(usize, f32)]) -> Vec<f32> {
    let highest = lexical.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    // A long query has large scores, and would otherwise drown out meaning.
    let damping = highest.sqrt();
    lexical.iter_mut().for_each(|score| *score /= damping);

    // Unrelated texts have a cosine well above zero, so only the excess over the farthest counts.
    let floor = nearest.iter().map(|&(_, cosine)| cosine).fold(f32::MAX, f32::min) - 0.01;
    for &(item, cosine) in nearest {
        lexical[item] += (cosine - floor) * MEANING;
    }
    lexical
}

/// Up to `limit` items with their scores, the best first. Only a score above zero counts, so
/// zeroing an item's score leaves it out.
pub fn top(scores: &[f32], limit: usize) -> Vec<(usize, f32)> {
    best(scores.iter().copied().enumerate().filter(|&(_, score)| score > 0.0).collect(), limit)
}

/// A tie goes to the item that was added later.
fn best(mut scored: Vec<(usize, f32)>, limit: usize) -> Vec<(usize, f32)> {
    let order = |a: &(usize, f32), b: &(usize, f32)| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0));
    if limit < scored.len() {
        scored.select_nth_unstable_by(limit, order);
        scored.truncate(limit);
    }
    scored.sort_unstable_by(order);
    scored
}

/// Sums in sixteen lanes, which the compiler turns into vector instructions.
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut lanes = [0.0; 16];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        for lane in 0..16 {
            lanes[lane] += a[lane] * b[lane];
        }
    }
    lanes.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(scores: &[f32]) -> Vec<usize> {
        top(scores, 10).into_iter().map(|(item, _)| item).collect()
    }

    #[test]
    fn without_vectors_the_words_decide() {
        assert_eq!(order(&fuse(vec![1.0, 0.0, 3.0], &[])), [2, 0]);
        assert!(order(&fuse(vec![0.0; 3], &[])).is_empty());
    }

    #[test]
    fn agreement_beats_either_kind_of_evidence_alone() {
        let scores = fuse(vec![5.0, 4.0, 0.0, 0.0], &[(2, 0.8), (1, 0.7), (0, 0.1)]);
        assert_eq!(order(&scores)[0], 1);
        assert_eq!(scores[3], 0.0);
    }

    #[test]
    fn the_only_item_is_found_by_meaning_alone() {
        let found = nearest(&[0.6, 0.8], [(0, [1.0, 0.0].as_slice())]);
        assert_eq!(found, [(0, 0.6)]);
        assert_eq!(order(&fuse(vec![0.0], &found)), [0]);
    }
}
