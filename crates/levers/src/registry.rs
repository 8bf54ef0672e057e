//! Generates the types that have one variant or field for each lever. The list of levers is in `lib.rs`.

use crate::{LeverDefinition, SettingsTable};

pub fn table_name<L: LeverDefinition>(folder: &'static str) -> Option<&'static str> {
    L::Settings::EXISTS.then_some(folder)
}

macro_rules! levers {
    ($($variant:ident: $module:ident = $name:literal,)*) => {
        $(pub mod $module;)*

        /// A way to save money. Levers are applied in this order.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(serde::Serialize, schemars::JsonSchema)]
        pub enum Lever {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Lever {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|lever| lever.name() == name)
            }

            pub fn manual(self) -> &'static str {
                match self { $(Self::$variant => $module::Definition::MANUAL,)* }
            }

            pub fn min_history(self) -> gputhrift_model::time::Millis {
                match self { $(Self::$variant => $module::Definition::MIN_HISTORY,)* }
            }

            pub fn combination(self) -> Combination {
                match self { $(Self::$variant => $module::Definition::COMBINATION,)* }
            }

            pub fn yardstick(self) -> Option<Yardstick> {
                match self { $(Self::$variant => $module::Definition::YARDSTICK,)* }
            }

            pub fn calculator(self) -> whatif::Calculator {
                match self { $(Self::$variant => $module::Definition::CALCULATOR,)* }
            }

            pub(crate) fn analyze(self, context: &LeverContext) -> Analysis {
                match self { $(Self::$variant => $module::Definition::analyze(context),)* }
            }

            /// The name of the lever's table in the settings file, if it has one.
            pub fn settings_table(self) -> Option<&'static str> {
                match self {
                    $(Self::$variant => registry::table_name::<$module::Definition>(stringify!($module)),)*
                }
            }
        }

        /// The settings table of every lever.
        #[derive(Clone, Debug, Default, serde::Deserialize)]
        #[serde(default)]
        pub struct LeverSettings {
            $(pub $module: <$module::Definition as LeverDefinition>::Settings,)*
        }

        impl schemars::JsonSchema for LeverSettings {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                "LeverSettings".into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                let mut tables = serde_json::Map::new();
                $(if let Some(name) = Lever::$variant.settings_table() {
                    let schema = generator.subschema_for::<<$module::Definition as LeverDefinition>::Settings>();
                    tables.insert(name.to_owned(), schema.to_value());
                })*
                schemars::json_schema!({ "type": "object", "properties": tables })
            }
        }

        /// The values from which a finding's fix files are written.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Remedy {
            /// The finding's text is the whole fix.
            Advice,
            $($variant(Box<<$module::Definition as LeverDefinition>::Remedy>),)*
        }

        impl Remedy {
            pub(crate) fn effect(&self) -> fix::Effect<'_> {
                match self {
                    Self::Advice => fix::Effect::Note,
                    $(Self::$variant(remedy) => fix::Fixable::effect(&**remedy),)*
                }
            }

            pub(crate) fn obstacle(&self) -> Option<&'static str> {
                match self {
                    Self::Advice => None,
                    $(Self::$variant(remedy) => fix::Fixable::obstacle(&**remedy),)*
                }
            }
        }

        pub(crate) fn write_fix_files(findings: &[&Finding], config: &LeverConfig) -> Vec<fix::WrittenFile> {
            let mut files = Vec::new();
            $(files.extend(fix::write(findings, config, |remedy| {
                let Remedy::$variant(remedy) = remedy else { return None };
                Some(&**remedy)
            }));)*
            files
        }

        /// Every path that a lever writes or once wrote, so that an output folder can be cleared.
        pub fn fix_paths() -> Vec<&'static str> {
            [$(fix::paths::<<$module::Definition as LeverDefinition>::Remedy>()),*].concat()
        }
    };
}

pub(crate) use levers;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::testing::*;
    use crate::{Lever, Status, fix_paths};

    #[test]
    fn plain_telemetry_gives_no_finding_and_each_lever_says_what_it_needs() {
        let fleet = replicas(2, "");
        for &lever in Lever::ALL {
            let result = fleet.analyze(lever, "");
            assert!(result.findings.is_empty(), "{lever:?}");
            assert!(result.status == Status::Clear || !result.needs.is_empty(), "{lever:?}");
        }
    }

    #[test]
    fn each_calculator_explains_its_fields_and_refers_only_to_its_own() {
        for lever in Lever::ALL {
            let fields = lever.calculator().fields();
            let names: BTreeSet<&str> = fields.iter().map(|field| field.name.as_str()).collect();
            for field in &fields {
                let rule = field.rule;
                let mut others = rule.requires.iter().chain(rule.conflicts_with).chain(&rule.required_unless);
                assert!(others.all(|name| names.contains(name)), "{lever:?} {}", field.name);
                assert!(rule.default.is_none_or(|text| field.parse(text).is_ok()), "{lever:?} {}", field.name);
                assert!(!field.help.is_empty(), "{lever:?} {}", field.name);
            }
        }
    }

    #[test]
    fn no_two_levers_write_the_same_file() {
        assert_eq!(BTreeSet::from_iter(fix_paths()).len(), fix_paths().len());
    }
}
