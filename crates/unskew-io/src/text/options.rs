//! Settings for files that can be read in two ways. They follow the path: `sales.csv?dates=dmy&decimal=comma`.

use std::path::Path;

use datafusion::common::plan_err;
use datafusion::error::Result;

use super::dates::Order;
use super::numbers::Mark;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TextOptions {
    pub(super) dates: Option<Order>,
    pub(super) decimal: Option<Mark>,
    pub(super) header: Option<bool>,
    pub(super) only_text: bool,
    pub(super) keep_totals: bool,
}

impl TextOptions {
    /// Splits a table's path from its settings. Any other `?` is part of a name or of a glob.
    pub fn split_from(location: &str) -> Result<(&str, Self)> {
        let mut options = Self::default();
        let is_setting =
            |text: &str| ["dates=", "decimal=", "header=", "types=", "totals="].iter().any(|key| text.starts_with(key));
        let split = location.rsplit_once('?').filter(|(_, rest)| is_setting(rest) && !Path::new(location).exists());
        let Some((path, settings)) = split else { return Ok((location, options)) };
        for setting in settings.split('&') {
            match setting {
                "dates=dmy" => options.dates = Some(Order::DayFirst),
                "dates=mdy" => options.dates = Some(Order::MonthFirst),
                "decimal=point" => options.decimal = Some(Mark::Point),
                "decimal=comma" => options.decimal = Some(Mark::Comma),
                "header=true" => options.header = Some(true),
                "header=false" => options.header = Some(false),
                "totals=keep" => options.keep_totals = true,
                "types=text" => options.only_text = true,
                _ => {
                    return plan_err!(
                        "unknown setting `{setting}` after a table's path. \
                         There are dates=dmy|mdy, decimal=point|comma, header=true|false, types=text and totals=keep"
                    );
                }
            }
        }
        Ok((path, options))
    }
}
