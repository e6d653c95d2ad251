//! SQL text with its bound values, and the mapping between rows and structs.

use std::str::FromStr;

use itertools::Itertools;

use super::error::{Error, Result};
use crate::domain::Digest;

#[derive(Clone, Debug)]
pub enum Value {
    Integer(Option<i64>),
    Real(f64),
    Boolean(bool),
    Text(Option<String>),
    Bytes(Vec<u8>),
}

/// A statement or a fragment of one. `text` has a `?` for each value.
#[derive(Clone, Debug, Default)]
pub struct Sql {
    pub text: String,
    pub values: Vec<Value>,
}

macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::store::sql::Sql { text: $text.into(), values: vec![$($value.into()),*] }
    };
}
pub(super) use sql;

/// The values of one row of a bulk statement.
macro_rules! values {
    ($($value:expr),* $(,)?) => { vec![$($crate::store::sql::Value::from($value)),*] };
}
pub(super) use values;

/// A struct with a field for each column of a table. The first column is the key, or its first part.
pub trait TableRow {
    const TABLE: &str;
    const COLUMNS: &[&str];

    fn into_values(self) -> Vec<Value>;

    /// The column list of a `SELECT` in which the table has the name `alias`.
    fn list_columns(alias: &str) -> String {
        Self::COLUMNS.iter().map(|column| format!("{alias}.{column}")).join(", ")
    }
}

/// Defines a struct that implements [`TableRow`] and `sqlx::FromRow`.
macro_rules! define_row {
    (
        $(#[$doc:meta])* $visibility:vis struct $name:ident in $table:literal {
            $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, sqlx::FromRow)]
        $visibility struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl $crate::store::sql::TableRow for $name {
            const TABLE: &str = $table;
            const COLUMNS: &[&str] = &[$(stringify!($field)),*];

            fn into_values(self) -> Vec<$crate::store::sql::Value> {
                vec![$(self.$field.into()),*]
            }
        }
    };
}
pub(super) use define_row;

impl Sql {
    pub fn append(&mut self, fragment: Sql) {
        self.text.push_str(&fragment.text);
        self.values.extend(fragment.values);
    }

    /// Appends ` IN (?, ?, …)`. An empty list matches nothing.
    pub fn append_in_list(&mut self, list: impl IntoIterator<Item = impl Into<Value>>) {
        let values: Vec<Value> = list.into_iter().map(Into::into).collect();
        let placeholders = if values.is_empty() { "NULL".into() } else { repeat_with_commas("?", values.len()) };
        self.append(Sql { text: format!(" IN ({placeholders})"), values });
    }
}

pub fn repeat_with_commas(item: &str, count: usize) -> String {
    let mut list = format!("{item},").repeat(count);
    list.pop();
    list
}

/// Parses a text column that holds the name of an enum variant, a date or a decimal.
pub fn parse_column<T: FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| Error::Corrupt(format!("`{text}` is not a valid {}", std::any::type_name::<T>())))
}

/// Parses a text column that holds a comma-separated list.
pub fn parse_list_column<T: FromStr, List: FromIterator<T>>(text: &str) -> Result<List> {
    text.split_terminator(',').map(parse_column).collect()
}

/// The stored name of an enum variant.
pub fn get_variant_name(variant: impl Into<&'static str>) -> String {
    variant.into().to_owned()
}

macro_rules! impl_into_value {
    ($($source:ty => |$name:ident| $value:expr,)*) => {
        $(impl From<$source> for Value {
            fn from($name: $source) -> Value { $value }
        })*
    };
}

impl_into_value! {
    i64 => |number| Value::Integer(Some(number)),
    Option<i64> => |number| Value::Integer(number),
    Digest => |digest| Value::Integer(Some(digest.to_i64())),
    f64 => |number| Value::Real(number),
    bool => |flag| Value::Boolean(flag),
    String => |text| Value::Text(Some(text)),
    Option<String> => |text| Value::Text(text),
    // PostgreSQL rejects NUL. No stored label contains it, but a filter can.
    &str => |text| Value::Text(Some(text.replace('\0', "\u{fffd}"))),
    &String => |text| text.as_str().into(),
    Vec<u8> => |bytes| Value::Bytes(bytes),
}
