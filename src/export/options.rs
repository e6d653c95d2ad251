use strum::{EnumString, IntoStaticStr};

use crate::query::{Filter, Group, InvalidParameter, Params};

#[derive(Clone, Copy, Debug, PartialEq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum ExportFormat {
    Json,
    Csv,
    Xlsx,
    Focus,
    Table,
}

/// What one row stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Detail {
    #[default]
    Group,
    /// One item at one price within a group: quantity × unit price = cost.
    Rate,
    Call,
}

#[derive(Clone, Debug)]
pub struct ExportOptions {
    pub filter: Filter,
    pub groups: Vec<Group>,
    pub detail: Detail,
    pub format: ExportFormat,
    pub organization: Option<String>,
}

impl ExportFormat {
    pub fn get_content_type(self) -> &'static str {
        match self {
            ExportFormat::Json => "application/json",
            ExportFormat::Csv | ExportFormat::Focus => "text/csv; charset=utf-8",
            ExportFormat::Xlsx => "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
            ExportFormat::Table => "text/plain; charset=utf-8",
        }
    }

    /// The name of the download. `None` for formats that a browser displays.
    pub fn get_file_name(self) -> Option<&'static str> {
        match self {
            ExportFormat::Csv => Some("tollbook-report.csv"),
            ExportFormat::Focus => Some("tollbook-focus.csv"),
            ExportFormat::Xlsx => Some("tollbook-report.xlsx"),
            ExportFormat::Json | ExportFormat::Table => None,
        }
    }
}

impl ExportOptions {
    pub const PARAMS: [&str; 3] = ["by", "detail", "format"];

    pub fn parse(
        params: &Params,
        filter: Filter,
        organization: Option<String>,
    ) -> Result<ExportOptions, InvalidParameter> {
        Ok(ExportOptions {
            filter,
            groups: Group::parse_list(params.iter_list_items("by"))?,
            detail: params.parse_value("detail", "group, rate or call")?.unwrap_or_default(),
            format: params.parse_value("format", "json, csv, xlsx, focus or table")?.unwrap_or(ExportFormat::Json),
            organization,
        })
    }
}
