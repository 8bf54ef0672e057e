//! A site's own tables, each known by its columns.

mod measurements;
mod requests;
mod series;
mod storage;
mod tariffs;

use std::path::Path;

use gputhrift_model::settings::AutoscalingSettings;
use gputhrift_model::site::Site;
use gputhrift_model::time::Millis;
use gputhrift_model::warning::Warning;

pub use series::{SERVING_METRICS, ServingSeries};

use crate::collector::ReadOptions;
use crate::dcgm;
use crate::error::{Fault, SourceError};
use crate::files::{Content, Input};
use crate::table::dates::When;
use crate::table::small::rows;
use crate::table::{Row, RowError, Schema};

type Read = fn(&mut SiteReader, &Input) -> Result<(), SourceError>;

const TABLES: [Read; 6] = [
    tariffs::facility,
    tariffs::time_of_use,
    measurements::power_curve,
    measurements::precision,
    storage::listing,
    requests::read,
];

pub struct SiteReader<'a> {
    pub site: Site,
    pub warnings: Vec<Warning>,
    pub serving: ServingSeries,
    options: &'a ReadOptions,
    tokens: &'a AutoscalingSettings,
}

impl<'a> SiteReader<'a> {
    pub fn new(options: &'a ReadOptions, tokens: &'a AutoscalingSettings) -> Self {
        Self {
            site: Site::default(),
            warnings: Vec::new(),
            serving: ServingSeries::default(),
            options,
            tokens,
        }
    }

    /// A folder is scanned as storage.
    pub fn read_path(&mut self, path: &Path) -> Result<(), SourceError> {
        if path.is_dir() { storage::scan(self, path) } else { self.read(&Input::file(path)?) }
    }

    pub fn read(&mut self, input: &Input) -> Result<(), SourceError> {
        match input.content()? {
            Content::Text(head) if head.trim_ascii_start().starts_with(b"{") => {
                return self.serving.read_reply(input);
            }
            Content::Text(head) if dcgm::is_exposition(&head) || series::is_exposition(&head) => {
                return self.serving.read_exposition(input);
            }
            _ => {}
        }
        for read in TABLES {
            match read(self, input) {
                Err(error) if error.fault == Fault::Unrecognised => {}
                done => return done,
            }
        }
        let cause = "this is no site table. Each has these columns: `month` and `pue`; `from` and `price_per_kwh` or `spot_price`; \
            `power_limit_w`, `power_w` and `throughput`; `precision` and `rate`; `path`, `bytes` and `modified`; or `timestamp` and \
            `service_seconds`, `generated_tokens` or `running`";
        Err(SourceError::input(&input.name, cause))
    }

    pub fn finish(mut self) -> (Site, Vec<Warning>) {
        self.site.demands.extend(self.serving.demands());
        (self.site, self.warnings)
    }

    fn rows<T: Send>(
        &mut self,
        input: &Input,
        schema: &Schema,
        read: impl Fn(&mut Row) -> Result<T, RowError> + Sync,
    ) -> Result<Vec<(u64, T)>, SourceError> {
        rows(input, schema, self.options, &mut self.warnings, read)
    }
}

fn moment(row: &mut Row, column: usize) -> Result<Millis, RowError> {
    row.time(column).map(|(When::At(at) | When::Twice(at, _))| at)
}
