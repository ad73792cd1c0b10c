//! JSON, TOML, YAML and frontmatter: reading them with their places, and editing them in place.

pub(crate) mod blocks;
pub mod edit;
pub(crate) mod excerpt;
mod frontmatter;
pub(crate) mod lenient;
pub(crate) mod syntax;
pub(crate) mod version;

pub use frontmatter::{Frontmatter, with_frontmatter};
pub use syntax::Format;
