//! Documents as indented JSON, written straight from their fields.

use std::io::{self, Write};
use std::sync::Arc;

use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

pub fn json(document: &impl Serialize) -> String {
    let mut bytes = Vec::new();
    write_json(document, &mut bytes).expect("documents have only text for keys");
    String::from_utf8(bytes).expect("serde_json writes UTF-8")
}

pub(crate) fn shared_list<S: serde::Serializer>(list: &[Arc<impl Serialize>], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(list.iter().map(Arc::as_ref))
}

pub fn write_json(document: &impl Serialize, to: &mut dyn io::Write) -> io::Result<()> {
    let mut to = io::BufWriter::with_capacity(64 << 10, to);
    document.serialize(&mut Serializer::with_formatter(&mut to, Rounded(PrettyFormatter::new())))?;
    to.write_all(b"\n")?;
    to.flush()
}

/// Nine decimals keep every sum true, and drop the noise of binary fractions.
struct Rounded(PrettyFormatter<'static>);

macro_rules! delegate {
    ($($method:ident($($argument:ident)?)),*) => {$(
        fn $method<W: Write + ?Sized>(&mut self, out: &mut W $(, $argument: bool)?) -> io::Result<()> {
            self.0.$method(out $(, $argument)?)
        }
    )*};
}

impl Formatter for Rounded {
    fn write_f64<W: Write + ?Sized>(&mut self, out: &mut W, exact: f64) -> io::Result<()> {
        let rounded = (exact * 1e9).round() / 1e9;
        self.0.write_f64(out, if rounded.is_finite() { rounded } else { exact })
    }

    fn write_f32<W: Write + ?Sized>(&mut self, out: &mut W, exact: f32) -> io::Result<()> {
        self.write_f64(out, exact.into())
    }

    delegate!(
        begin_array(),
        end_array(),
        begin_array_value(first),
        end_array_value(),
        begin_object(),
        end_object(),
        begin_object_key(first),
        begin_object_value(),
        end_object_value()
    );
}

pub fn schema<T: schemars::JsonSchema>() -> String {
    let settings = schemars::generate::SchemaSettings::draft2020_12().for_serialize();
    json(&settings.into_generator().into_root_schema_for::<T>())
}
