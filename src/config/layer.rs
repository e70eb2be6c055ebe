//! Layering: each section is declared once, and gets a twin in which every key is optional.

use super::setting::{FromText, Setting};

/// A setting that layers can override.
pub trait Layered: Sized {
    /// How it is held as typed.
    type Typed: Clone;

    /// Lays `over` on top of `under`.
    fn overlay(under: &mut Self::Typed, over: &Self::Typed) {
        *under = over.clone();
    }

    fn resolve(typed: &Self::Typed) -> Self;

    /// The value where no layer has one.
    fn unset() -> Self {
        unreachable!("defaults.yaml sets every key that is not optional")
    }
}

impl<T: FromText> Layered for T {
    type Typed = Setting<T>;
    fn resolve(typed: &Setting<T>) -> T {
        typed.value.clone()
    }
}

impl<T: Layered> Layered for Option<T> {
    type Typed = T::Typed;
    fn overlay(under: &mut T::Typed, over: &T::Typed) {
        T::overlay(under, over);
    }
    fn resolve(typed: &T::Typed) -> Self {
        Some(T::resolve(typed))
    }
    fn unset() -> Self {
        None
    }
}

impl<T: Layered> Layered for Vec<T> {
    type Typed = Vec<T::Typed>;
    fn resolve(typed: &Self::Typed) -> Self {
        typed.iter().map(T::resolve).collect()
    }
    fn unset() -> Self {
        Vec::new()
    }
}

/// Declares the settings `$name`, and `$layer`, which holds them as one layer of the file has them.
macro_rules! section {
    (
        $(#[$meta:meta])*
        $name:ident from $layer:ident { $($(#[$doc:meta])* $key:ident: $type:ty,)* }
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq)]
        pub struct $name { $($(#[$doc])* pub $key: $type,)* }

        $(#[$meta])*
        #[derive(Clone, Default, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields, expecting = "keys and values")]
        pub struct $layer {$(
            $(#[$doc])*
            #[serde(skip_serializing_if = "Option::is_none")]
            pub $key: Option<<$type as Layered>::Typed>,
        )*}

        impl Layered for $name {
            type Typed = $layer;

            fn overlay(under: &mut $layer, over: &$layer) {$(
                match (&mut under.$key, &over.$key) {
                    (Some(under), Some(over)) => <$type>::overlay(under, over),
                    (under @ None, over) => *under = over.clone(),
                    (_, None) => {}
                }
            )*}

            fn resolve(layer: &$layer) -> Self {
                Self {$(
                    $key: layer.$key.as_ref().map_or_else(<$type>::unset, <$type>::resolve),
                )*}
            }

            fn unset() -> Self {
                Self::resolve(&$layer::default())
            }
        }
    };
}
pub(super) use section;
