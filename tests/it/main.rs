//! The library as an embedder uses it, against real git servers and real directories.
#![cfg(test)]

mod documents;
mod egress;
mod faults;
mod home;
mod plugins;
mod programs;
mod secrets;
mod sources;
mod world;
