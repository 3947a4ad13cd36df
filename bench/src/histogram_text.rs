//! A histogram in JSON: HdrHistogram's compressed encoding, in Base64.

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{self, Serializer as _, V2DeflateSerializer};
use serde::{Deserialize, Deserializer, Serializer, de, ser};

pub(crate) fn serialize<S: Serializer>(lags: &Histogram<u64>, to: S) -> Result<S::Ok, S::Error> {
    let mut bytes = Vec::new();
    V2DeflateSerializer::new().serialize(lags, &mut bytes).map_err(ser::Error::custom)?;
    to.serialize_str(&BASE64_STANDARD.encode(bytes))
}

/// The result has our own bounds, so that any two can be added.
pub(crate) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Histogram<u64>, D::Error> {
    let bytes = BASE64_STANDARD.decode(String::deserialize(from)?).map_err(de::Error::custom)?;
    let read = serialization::Deserializer::new().deserialize::<u64, _>(&mut &bytes[..]);
    let mut lags = crate::meter::new_histogram();
    lags.add(read.map_err(de::Error::custom)?).map_err(de::Error::custom)?;
    Ok(lags)
}
