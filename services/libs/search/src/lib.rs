//! Search over English and Chinese text, for memories and for tools.
//!
//! A search scores every item by its words ([`bm25`]), finds the items [`nearest`] in meaning if
//! there is an [`Embedder`], then [`fuse`]s the two and takes the [`top`]. Where the vectors are
//! kept is the caller's business.

mod embed;
mod lexicon;
mod rank;
mod terms;
mod tool;

pub use embed::{DEFAULT_MODEL, Embedder, EmbeddingArgs, EmbeddingState, Pieces};
pub use lexicon::{Lexicon, Query, bm25};
pub use rank::{NEAREST, fuse, nearest, top};
pub use tool::ToolText;
