//! Values that may be written as one scalar, or in a longer form.

use std::{fmt, marker::PhantomData};

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::setting::{FromText, Setting};

/// Unlike serde's untagged enums, it keeps the line and the cause of an error.
#[derive(Clone, Serialize, schemars::JsonSchema)]
#[serde(untagged, bound = "T: FromText, Long: Serialize")]
#[schemars(inline, description = "", bound = "T: FromText, Long: schemars::JsonSchema")]
pub enum ScalarOr<T, Long> {
    Scalar(Setting<T>),
    Long(Long),
}

pub type OneOrMany<T> = ScalarOr<T, Vec<Setting<T>>>;

impl<T: Clone> OneOrMany<T> {
    pub fn values(&self) -> impl Iterator<Item = T> {
        let settings = match self {
            Self::Scalar(one) => std::slice::from_ref(one),
            Self::Long(many) => many,
        };
        settings.iter().map(|setting| setting.value.clone())
    }
}

impl<'de, T: FromText, Long: Deserialize<'de>> Deserialize<'de> for ScalarOr<T, Long> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Either(PhantomData))
    }
}

struct Either<T, Long>(PhantomData<(T, Long)>);

impl<'de, T: FromText, Long: Deserialize<'de>> de::Visitor<'de> for Either<T, Long> {
    type Value = ScalarOr<T, Long>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value; put it in quotes")
    }

    fn visit_str<E: de::Error>(self, typed: &str) -> Result<Self::Value, E> {
        Setting::parse(typed).map(ScalarOr::Scalar).map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Self::Value, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Long::deserialize(SeqAccessDeserializer::new(items)).map(ScalarOr::Long)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        Long::deserialize(MapAccessDeserializer::new(map)).map(ScalarOr::Long)
    }
}
