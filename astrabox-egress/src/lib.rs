//! Which hosts an agent's sandbox may reach, and which AstraBox itself may dial.
//!
//! A [`Policy`] decides, from a profile and the [`AddressClass`] of each address. An [`Egress`]
//! lists what one Agent needs, and [`export`] writes that for a proxy. [`inject`] is the part of a
//! proxy that puts secrets into requests. With the feature `dialer`, every connection goes through
//! the same policy. The feature `proxy` adds the module `proxy`, which is such a proxy, whole.
//!
//! ```
//! use astrabox_core::RuntimeProfile;
//! use astrabox_egress::Policy;
//!
//! let policy = Policy::new(&RuntimeProfile::default());
//! let host = "git.example.com".parse()?;
//! assert!(policy.admit(&host, &["93.184.215.14".parse()?]).is_ok());
//! assert!(policy.admit(&host, &["64:ff9b::10.0.0.1".parse()?]).is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "dialer")]
mod dial;
pub mod export;
pub mod inject;
mod policy;
#[cfg(feature = "proxy")]
pub mod proxy;
#[cfg(feature = "relay")]
mod scrub;
#[cfg(feature = "relay")]
mod serve;

#[cfg(feature = "dialer")]
pub use dial::{Dialer, DialerBuilder, FixedResolver, HttpError, Resolver, SystemResolver};
pub use policy::{AddressClass, Egress, EgressHost, Hop, Policy, Purpose, Refusal};
#[cfg(feature = "relay")]
pub use serve::Listener;

/// What the other AstraBox crates use of this one. It is no part of the public API, and may change
/// in any release.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "dialer")]
    pub use crate::dial::{Client, Lookup, read_body};
    pub use crate::inject::substitute::{Substitution, encode_for_url, substitute};
    #[cfg(feature = "relay")]
    pub use crate::scrub::{Reply, SentCredentials, UnknownCoding};
    #[cfg(feature = "relay")]
    pub use crate::serve::{Connection, Draining, Serve, Timeouts, listen, listen_on, listen_unix};
}
