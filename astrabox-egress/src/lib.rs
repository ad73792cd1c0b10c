//! Which hosts an agent's sandbox may reach, and which AstraBox itself may dial.
//!
//! A [`Policy`] decides, from a profile and the [`AddressClass`] of each address. An [`Egress`]
//! lists what one Agent needs, and [`export`] writes that for a proxy. [`inject`] is the part of a
//! proxy that puts secrets into requests. With the feature `dialer`, every connection goes through
//! the same policy.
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

pub mod export;
pub mod inject;

mod class;
#[cfg(feature = "dialer")]
mod client;
#[cfg(feature = "dialer")]
mod dialer;
mod egress;
mod policy;
mod resolver;

pub use class::AddressClass;
#[cfg(feature = "dialer")]
pub use client::{Client, HttpError, read_body};
#[cfg(feature = "dialer")]
pub use dialer::{Dialer, DialerBuilder, SystemResolver};
pub use egress::{Egress, EgressHost, Purpose};
pub use policy::{Hop, Policy, Refusal};
pub use resolver::{FixedResolver, Resolver};
