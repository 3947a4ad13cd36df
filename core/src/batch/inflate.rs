use bytes::Bytes;

use super::compression::Inflater;
use super::header::CODEC_BITS;
use super::{BatchError, BatchHeader, Compression, HEADER_BYTES, MAX_INFLATED_BYTES};

/// Turns a batch into the same batch uncompressed, in steps of bounded size.
pub struct Inflation {
    batch: Bytes,
    header: BatchHeader,
    inflater: Option<Inflater>,
}

impl Inflation {
    /// `batch` is exactly one.
    pub fn begin(batch: Bytes) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(&batch)?;
        let inflater = match header.compression()? {
            Compression::None => None,
            codec => {
                let limit_bytes = HEADER_BYTES + MAX_INFLATED_BYTES;
                let mut inflater = Inflater::new(codec, batch.slice(HEADER_BYTES..), limit_bytes)?;
                inflater.output.resize(HEADER_BYTES, 0);
                Some(inflater)
            }
        };
        Ok(Self { batch, header, inflater })
    }

    /// `None` until it is done.
    pub fn step(&mut self) -> Result<Option<Bytes>, BatchError> {
        let Some(inflater) = &mut self.inflater else { return Ok(Some(self.batch.clone())) };
        if !inflater.step()? {
            return Ok(None);
        }
        let mut bytes = std::mem::take(&mut inflater.output);
        self.header.size_bytes = bytes.len();
        self.header.attributes &= !CODEC_BITS;
        self.header.seal(&mut bytes);
        Ok(Some(bytes.into()))
    }
}
