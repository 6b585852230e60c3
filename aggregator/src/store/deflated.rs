//! A source's data as it is stored: its JSON, gzipped, as a string of base64.
//!
//! A fabric's JSON takes 2 KB for each node, and writing a row holds it in memory four times.

use std::{
    fmt,
    io::{self, BufWriter, Read},
    marker::PhantomData,
};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeOwned, MapAccess, Visitor, value::MapAccessDeserializer},
    ser,
};

pub(super) struct Deflated<T>(pub T);

impl<T: Serialize> Serialize for Deflated<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let deflate = || -> io::Result<_> {
            let mut packer = BufWriter::new(GzEncoder::new(Vec::new(), Compression::fast()));
            serde_json::to_writer(&mut packer, &self.0)?;
            packer.into_inner()?.finish()
        };
        out.serialize_str(&BASE64.encode(deflate().map_err(ser::Error::custom)?))
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Deflated<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Inflate(PhantomData)).map(Self)
    }
}

struct Inflate<T>(PhantomData<T>);

impl<'de, T: DeserializeOwned> Visitor<'de> for Inflate<T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a source's data")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        let (packed, mut json) = (BASE64.decode(text).map_err(E::custom)?, Vec::new());
        GzDecoder::new(&packed[..]).read_to_end(&mut json).map_err(E::custom)?;
        serde_json::from_slice(&json).map_err(E::custom)
    }

    /// A row from format 1 is the JSON itself.
    fn visit_map<A: MapAccess<'de>>(self, plain: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(plain))
    }
}

#[cfg(test)]
mod tests {
    use topofleet_common::cabling::{Cabling, Endpoint, Port};
    use topofleet_topology::SourceData;

    use super::*;
    use crate::core::Content;

    #[test]
    fn a_fabric_shrinks_and_reads_back_as_its_plain_json_does_and_damage_is_an_error() {
        let endpoints = vec![Endpoint::default(); 1000];
        let port_names = [(Port::of_name("swp1"), "swp1".into())].into();
        let cabling = Cabling { endpoints, port_names, ..Cabling::default() };
        let content = Content::from(SourceData::from(cabling));
        let plain = serde_json::to_string(&content).unwrap();
        let mut stored = serde_json::to_string(&Deflated(&content)).unwrap();
        assert!(stored.len() < plain.len() / 10);
        let read = |text: &str| serde_json::from_str::<Deflated<Content>>(text).map(|it| it.0);
        assert_eq!([&stored, &plain].map(|text| read(text).unwrap()), [content.clone(), content]);
        stored.replace_range(100..104, "////");
        assert!(read(&stored).is_err());
    }
}
