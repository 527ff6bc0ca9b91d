//! What algorithms cost.

use crate::{Algorithm, Call, Collective};

/// A cost formula and its value. α is the cost of a message, β of a byte sent and γ of a byte combined; p is the
/// ranks, lg p its logarithm rounded up, n the bytes in all, and f = (p-1)/p. A grid has r rows of c ranks.
///
/// Formulas are exact at the busiest rank when p is a power of two that divides the length, and bounds where marked.
/// Other sizes add a step at each end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    /// The formula.
    pub formula: &'static str,
    /// The multiple of α.
    pub messages: f64,
    /// The multiple of β.
    pub bytes_sent: f64,
    /// The multiple of γ.
    pub bytes_combined: f64,
}

/// The cost of a call by one of its algorithms.
pub fn cost(call: &Call<'_>, algorithm: Algorithm) -> Cost {
    use {Algorithm::*, Collective::*};
    let (p, n, c) = (call.ranks as f64, call.bytes() as f64, call.row_ranks as f64);
    let (r, part) = ((p / c).ceil(), n * (p - 1.0) / p);
    let [lg, lg_r, lg_c] = [p, r, c].map(|count| count.log2().ceil());
    let (both, thrice) = (lg_r + lg_c, lg_r + 2.0 * lg_c);
    let (formula, messages, bytes_sent, bytes_combined) = match (call.collective, algorithm) {
        (Barrier, TwoPhase) => ("≤ (lg r + 2 lg c) α", thrice, 0.0, 0.0),
        (Bcast, TwoPhase) => ("(lg r + lg c)(α + nβ)", both, both * n, 0.0),
        (Reduce, TwoPhase) => ("(lg r + lg c)(α + nβ + nγ)", both, both * n, both * n),
        (Allreduce, TwoPhase) => ("≤ (lg r + 2 lg c)(α + nβ + nγ)", thrice, thrice * n, thrice * n),
        (Scatter | Gather, TwoPhase) => ("(r + c - 2) α + fnβ", r + c - 2.0, part, 0.0),
        (_, TwoPhase) => ("≤ (r + c - 2 + lg c) α + (f + lg c) nβ", r + c - 2.0 + lg_c, part + lg_c * n, 0.0),
        (_, Dissemination) => ("lg p α", lg, 0.0, 0.0),
        (Bcast, Binomial) => ("lg p (α + nβ)", lg, lg * n, 0.0),
        (_, ScatterRecursiveDoubling) => ("2 lg p α + 2fnβ", 2.0 * lg, 2.0 * part, 0.0),
        (_, ScatterRing) => ("(lg p + p - 1) α + 2fnβ", lg + p - 1.0, 2.0 * part, 0.0),
        (Alltoall, Bruck) => ("lg p α + (n/2) lg p β", lg, n / 2.0 * lg, 0.0),
        (ReduceScatter, Pairwise) => ("(p-1) α + fnβ + fnγ", p - 1.0, part, part),
        (_, Linear | Ring | Scattered | Pairwise) => ("(p-1) α + fnβ", p - 1.0, part, 0.0),
        (Scatter | Gather | Allgather | Allgatherv, _) => ("lg p α + fnβ", lg, part, 0.0),
        (_, Rabenseifner) => ("2 lg p α + 2fnβ + fnγ", 2.0 * lg, 2.0 * part, part),
        (_, RecursiveHalving) => ("lg p α + fnβ + fnγ", lg, part, part),
        (Exscan, _) => ("≤ lg p (α + nβ + 2nγ)", lg, lg * n, 2.0 * lg * n),
        _ => ("lg p (α + nβ + nγ)", lg, lg * n, lg * n),
    };
    Cost { formula, messages, bytes_sent, bytes_combined }
}
