//! The subcommands of `whatif`, built from the fields of each lever's calculator.

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches, Subcommand, value_parser};
use gputhrift_levers::Lever;
use gputhrift_levers::whatif::{Argument, Arguments, Calculation, Field, FieldKind};

pub struct CalculatorCommand(pub Calculation);

/// The planner's calculator reads files and schedulers, so it has its own options.
fn levers() -> impl Iterator<Item = Lever> {
    Lever::ALL.iter().copied().filter(|lever| !lever.calculator().uses_planner())
}

fn argument(field: Field) -> Arg {
    let rule = field.rule;
    let mut argument = Arg::new(&field.name)
        .help(field.help)
        .required(field.is_required)
        .conflicts_with_all(rule.conflicts_with)
        .requires_all(rule.requires);
    if let Some(other) = rule.required_unless {
        argument = argument.required_unless_present(other);
    }
    match rule.kind {
        FieldKind::Switch => argument.long(&field.name).action(ArgAction::SetTrue),
        FieldKind::File => argument.value_name(rule.placeholder).value_parser(value_parser!(PathBuf)),
        FieldKind::Number { .. }
        | FieldKind::WholeNumber { .. }
        | FieldKind::Text
        | FieldKind::GpuModel
        | FieldKind::Precision => argument
            .long(&field.name)
            .value_name(rule.placeholder)
            .default_value(rule.default)
            .value_parser(move |text: &str| field.parse(text)),
    }
}

fn given(field: &Field, matches: &ArgMatches) -> Option<Argument> {
    if matches.value_source(&field.name) != Some(ValueSource::CommandLine) {
        return None;
    }
    match field.rule.kind {
        FieldKind::Switch => Some(Argument::Switch(true)),
        FieldKind::File => matches.get_one(&field.name).cloned().map(Argument::File),
        FieldKind::Number { .. }
        | FieldKind::WholeNumber { .. }
        | FieldKind::Text
        | FieldKind::GpuModel
        | FieldKind::Precision => matches.get_one(&field.name).cloned(),
    }
}

impl Subcommand for CalculatorCommand {
    fn augment_subcommands(command: Command) -> Command {
        command.subcommands(levers().map(|lever| {
            let calculator = lever.calculator();
            Command::new(lever.name()).about(calculator.about).args(calculator.fields().into_iter().map(argument))
        }))
    }

    fn augment_subcommands_for_update(command: Command) -> Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        levers().any(|lever| lever.name() == name)
    }
}

impl FromArgMatches for CalculatorCommand {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let chosen = matches.subcommand().and_then(|(name, matches)| Some((Lever::named(name)?, matches)));
        let (lever, matches) = chosen.ok_or(clap::Error::new(ErrorKind::MissingSubcommand))?;
        let fields = lever.calculator().fields();
        let arguments: Arguments =
            fields.iter().filter_map(|field| Some((field.name.clone(), given(field, matches)?))).collect();
        Calculation::new(lever, arguments)
            .map(Self)
            .map_err(|error| clap::Error::raw(ErrorKind::ValueValidation, error))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
