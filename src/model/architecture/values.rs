//! The values of a model file. Each checks itself as it is read, so its error has its line.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug)]
pub struct Count<const MIN: usize, const MAX: usize>(pub usize);

impl<'de, const MIN: usize, const MAX: usize> Deserialize<'de> for Count<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        let count = value.as_integer().and_then(|count| usize::try_from(count).ok());
        count.filter(|count| (MIN..=MAX).contains(count)).map(Self).ok_or_else(|| {
            Error::custom(format!("{value} is not a whole number from {MIN} to {MAX}"))
        })
    }
}

/// A number above 0, up to `MAX`.
#[derive(Clone, Copy, Debug)]
pub struct Ratio<const MAX: u32>(pub f64);

impl<'de, const MAX: u32> Deserialize<'de> for Ratio<MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match f64::deserialize(deserializer)? {
            ratio if ratio > 0.0 && ratio <= MAX.into() => Ok(Self(ratio)),
            ratio => Err(Error::custom(format!("{ratio} is not above 0 and at most {MAX}"))),
        }
    }
}

/// A probability below 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rate(pub f32);

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match f32::deserialize(deserializer)? {
            rate if (0.0..1.0).contains(&rate) => Ok(Self(rate)),
            rate => Err(Error::custom(format!("{rate} is not from 0 to below 1"))),
        }
    }
}

/// One value for all, or a list with one for each.
#[derive(Clone, Debug)]
pub enum Each<T> {
    All(T),
    Listed(Vec<T>),
}

impl<T: Copy> Each<T> {
    pub fn at(&self, index: usize) -> T {
        match self {
            Self::All(value) => *value,
            Self::Listed(values) => values[index],
        }
    }

    pub fn listed(&self) -> Option<usize> {
        match self {
            Self::All(_) => None,
            Self::Listed(values) => Some(values.len()),
        }
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Each<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let one =
            |value| T::deserialize(value).map_err(|e: toml::de::Error| Error::custom(e.message()));
        match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(values) => {
                values.into_iter().map(one).collect::<Result<_, _>>().map(Self::Listed)
            }
            value => one(value).map(Self::All),
        }
    }
}
