//! What the other AstraBox crates use of this one. It is no part of the public API, and may change
//! in any release.

pub use crate::agent::server::read::{ReadMode, read_scopes};
pub use crate::agent::skill::shortened_description;
pub use crate::audit::recorder::Recorder;
pub use crate::document::reader::{At, Fields, Reader};
pub use crate::files::digest::DigestWriter;
pub use crate::files::file::{Storage, Stored};
#[cfg(fuzzing)]
pub use crate::format::excerpt::fuzz_excerpt;
pub use crate::format::lenient::none_if_mistyped;
pub use crate::format::version::{StoredError, check_version, parse_versioned};
pub use crate::format::{Frontmatter, edit, with_frontmatter};
pub use crate::plan::extensions::{Extensions, Selected};
pub use crate::plan::grants::Grants;
pub use crate::plan::needed_host::NeededHost;
pub use crate::plan::portability::check_portability;
pub use crate::plan::resolved::FetchedContent;
pub use crate::plan::secrets::check_references;
pub use crate::plan::source_request::{SourceRequest, Want};
pub use crate::program::builtin::claude_tool_name;
pub use crate::review::comparison::Inventory;
pub use crate::secret::git::{GitCredentialError, git_credential};
pub use crate::secret::vault::vault_failed;
pub use crate::text::suggest;
pub use crate::weak_map::WeakMap;
