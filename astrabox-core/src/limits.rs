//! The sizes past which input is refused with `LIMIT_EXCEEDED`. All are far above real use.

/// Bytes in an Agent, a profile, a vault, a lock or a plugin's manifest.
pub const DOCUMENT_BYTES: usize = 8 << 20;
/// Levels of nesting in any JSON or YAML that is read.
pub const NESTING: usize = 128;
/// Bytes that the aliases of one YAML document may stand for.
pub const ALIAS_BYTES: usize = 16 << 20;
/// MCP servers of one Agent.
pub const SERVERS: usize = 256;
/// Tools in one `include` or `exclude`, and in all the `exclude`s of one Agent.
pub const TOOL_NAMES: usize = 1024;
/// Skills of one Agent, as written and once folders are expanded; likewise its plugins.
pub const SKILLS: usize = 4096;
/// Repositories that one Agent names.
pub const REPOSITORIES: usize = 128;
/// Bytes in a configuration file of the home, or in its ledger.
pub const CONFIG_BYTES: u64 = 128 << 20;
/// Bytes in one fetched file.
pub const FILE_BYTES: u64 = 64 << 20;
/// Bytes in all the files that one Agent installs.
pub const TOTAL_BYTES: u64 = 1 << 30;
/// Files that one Agent installs.
pub const FILES: usize = 100_000;
/// Directory levels in a path.
pub const PATH_DEPTH: usize = 64;
/// Bytes in a path.
pub const PATH_BYTES: usize = 2048;
