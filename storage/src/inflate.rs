use bytes::Bytes;
use chiplog_core::batch::{BatchError, Inflation};

use crate::Platform;

/// The same batch uncompressed. Other tasks run between the steps.
pub async fn inflate(platform: &impl Platform, batch: Bytes) -> Result<Bytes, BatchError> {
    let mut inflation = Inflation::begin(batch)?;
    loop {
        platform.yield_if_needed().await;
        if let Some(batch) = inflation.step()? {
            return Ok(batch);
        }
    }
}
