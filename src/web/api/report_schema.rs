//! The OpenAPI schemas of the report, from the columns that `export` writes.

use utoipa::{
    PartialSchema, ToSchema,
    openapi::{
        RefOr,
        schema::{AnyOfBuilder, ArrayBuilder, ObjectBuilder, Schema},
    },
};

use crate::{
    domain::Usd,
    export::{ColumnType, Detail, list_fixed_columns},
    query::Measures,
};

#[derive(ToSchema)]
#[expect(dead_code, reason = "only declares the schema; `export` writes the JSON")]
pub struct Report {
    #[schema(schema_with = build_rows_schema)]
    rows: (),
    total: Measures,
}

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "only declares the schema")]
pub struct BinaryFile(Vec<u8>);

fn build_rows_schema() -> ArrayBuilder {
    let row = AnyOfBuilder::new()
        .item(build_row_schema(Detail::Group, "`detail=group`"))
        .item(build_row_schema(Detail::Rate, "`detail=rate`: one item at one price within a group"))
        .item(build_row_schema(Detail::Call, "`detail=call`"));
    ArrayBuilder::new().items(row)
}

fn build_row_schema(detail: Detail, description: &str) -> ObjectBuilder {
    let mut row = ObjectBuilder::new().description(Some(description));
    for (name, column_type) in list_fixed_columns(detail) {
        let schema: RefOr<Schema> = match column_type {
            ColumnType::Text => Option::<String>::schema(),
            ColumnType::Count => i64::schema(),
            ColumnType::Amount if detail == Detail::Group => Usd::schema(),
            // Null without a price.
            ColumnType::Amount => Option::<String>::schema(),
        };
        row = row.property(name, schema).required(name);
    }
    // A label for each group in `by`.
    row.additional_properties(Some(Option::<String>::schema()))
}
