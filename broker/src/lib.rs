pub mod admin;
pub mod control;
pub mod directories;
pub mod doctor;
mod error;
pub mod host;

pub use error::Error;
pub use host::load_settings;
