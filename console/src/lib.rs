//! This crate is internal. Its API may change in any release.
