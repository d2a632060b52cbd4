//! Macros that let this module's types be used as columns of sea-orm entities and as values in statements.

/// Lets a newtype be bound to a statement and read from a row as its inner value.
macro_rules! column_type {
    ($name:ty, $inner:ty, $to_inner:expr, $from_inner:expr) => {
        impl From<$name> for sea_orm::Value {
            fn from(value: $name) -> Self {
                let convert: fn($name) -> $inner = $to_inner;
                convert(value).into()
            }
        }

        impl sea_orm::sea_query::Nullable for $name {
            fn null() -> sea_orm::Value {
                <$inner as sea_orm::sea_query::Nullable>::null()
            }
        }

        impl sea_orm::sea_query::ValueType for $name {
            fn try_from(
                value: sea_orm::Value,
            ) -> std::result::Result<Self, sea_orm::sea_query::ValueTypeErr> {
                let convert: fn($inner) -> Option<$name> = $from_inner;
                let inner = <$inner as sea_orm::sea_query::ValueType>::try_from(value)?;
                convert(inner).ok_or(sea_orm::sea_query::ValueTypeErr)
            }

            fn type_name() -> String {
                stringify!($name).to_owned()
            }

            fn array_type() -> sea_orm::sea_query::ArrayType {
                <$inner as sea_orm::sea_query::ValueType>::array_type()
            }

            fn column_type() -> sea_orm::ColumnType {
                <$inner as sea_orm::sea_query::ValueType>::column_type()
            }
        }

        impl sea_orm::TryFromU64 for $name {
            fn try_from_u64(number: u64) -> std::result::Result<Self, sea_orm::DbErr> {
                let convert: fn($inner) -> Option<$name> = $from_inner;
                let inner = <$inner as sea_orm::TryFromU64>::try_from_u64(number)?;
                convert(inner).ok_or(sea_orm::DbErr::ConvertFromU64(stringify!($name)))
            }
        }

        impl sea_orm::TryGetable for $name {
            fn try_get_by<I: sea_orm::ColIdx>(
                row: &sea_orm::QueryResult,
                index: I,
            ) -> std::result::Result<Self, sea_orm::TryGetError> {
                let convert: fn($inner) -> Option<$name> = $from_inner;
                convert(<$inner as sea_orm::TryGetable>::try_get_by(row, index)?).ok_or_else(|| {
                    sea_orm::DbErr::Type(format!("column {index:?} holds no {}", stringify!($name))).into()
                })
            }
        }
    };
}
pub(crate) use column_type;

/// Declares an enum that is stored as a small integer. The integers are part of the data format.
///
/// Reading an integer that is not listed is an error, unless `else` names a fallback variant.
macro_rules! stored_enum {
    ($(#[$outer:meta])* pub enum $name:ident { $($(#[$inner:meta])* $variant:ident = $code:literal,)+ } $(else $other:ident)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        #[serde(rename_all = "snake_case")]
        $(#[$outer])*
        pub enum $name { $($(#[$inner])* $variant = $code,)+ }

        $crate::model::column_type!($name, i64, |value| value as i64, |code| match code {
            $($code => Some($name::$variant),)+
            _ => None $(.or(Some($name::$other)))?,
        });
    };
}
pub(crate) use stored_enum;
