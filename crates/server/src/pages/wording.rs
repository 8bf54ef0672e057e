//! Puts text that the commands share with the dashboard into the dashboard's words.

use gputhrift_levers::Lever;
use gputhrift_levers::sharing::PREALLOCATION_FLAGS;
use gputhrift_model::words::printable;
use maud::{Markup, PreEscaped, html};

/// What a command says, and what a page says instead. Longer phrases come before their own parts.
const PHRASES: &[(&str, &str)] = &[
    // Prices.
    ("Set your own with --gpu-price, or [[price]] in the settings", "An operator can add your own to the settings"),
    ("Set a price with --gpu-price, or with [[price]] in the settings", "An operator can add a price to the settings"),
    ("--gpu-price gives every GPU", "The server was started with one price, which gives every GPU"),
    ("according to [[price]] in the settings", "according to the settings"),
    (" --help lists the flags for that.", ""),
    // Plans.
    (PREALLOCATION_FLAGS, "a lower memory limit in vLLM, or turn off preallocation in TensorFlow or JAX"),
    ("lower its --gpu-memory-utilization to match", "lower its memory limit to match"),
    ("set `memory_gib` in a [[workload]] table", "state the memory in the settings"),
    ("without a `class` label or a [[workload]] table", "that has no class in its labels or in the settings"),
    ("To add a model, use a [[gpu]] table in the settings", "An operator can add a model to the settings"),
    ("To change it, set `usable_gib` in a [[gpu]] table.", "An operator can change that in the settings."),
    ("Use --top or --format json to list", "The JSON lists"),
    ("--emit DIR writes a runbook", "The configuration has a runbook"),
    ("--profiles or --modes allow no", "The settings allow no"),
    (" Load them with --mig-listing.", ""),
    (", or load them with --mig-listing", ""),
    ("; choose fewer profiles with --profiles", ""),
    (" Raise --time-limit to search for longer.", " An operator can raise the limit in the settings."),
    ("; use `gputhrift plan` for larger plans", ". Plan for fewer at a time"),
    ("choose the GPUs to plan for, with --gpu MODEL or --fleet FILE", "fill in --gpu"),
    ("Choose the GPUs to plan for, with --gpu MODEL or --fleet FILE", "Fill in --gpu"),
    ("needs --throughput FILE, or else", "cannot be planned here. It needs"),
    ("; if it lists nodes, give it to --fleet", ""),
    ("; add --slurm or --kubernetes, or give --fleet a fleet table", ""),
    ("with --cluster, --slurm or --kubernetes", "with the filter"),
    ("; use --skip-bad-rows to skip such lines", ""),
    ("add --decimal point or --decimal comma", "write it without a thousands separator, and with a decimal point"),
    (" in [[workload]]", " in a workload rule"),
    ("[[gpu]] entry", "GPU entry"),
    ("[[gpu]] tables", "the settings"),
    ("[[gpu]] table", "GPU entry of the settings"),
    ("[[gpu]]", "a GPU entry"),
    ("Set [[queue_limit]] to give other limits", "An operator can give other limits in the settings"),
    // Calculators.
    (" Use --switch-overhead to give your own figure.", ""),
    (" (--work-ms)", ""),
    (" (--memory)", ""),
    (" (--compute)", ""),
    (" (--duty)", ""),
    (" (nvidia-smi compute-policy --set-timeslice 1)", ""),
    (" (nvidia-smi compute-policy --set-timeslice 3)", ""),
    (" (`longest_interval_minutes`)", ""),
    // Fixes.
    ("--emit writes their paths", "The download of fixes has their paths"),
    ("--emit lists the paths", "the download of fixes lists the paths"),
    (
        "Run `gputhrift plan` on the same inputs. Add --emit DIR to write the configuration, and --fleet to plan for \
         your own nodes.",
        "Open the Planner, choose the workloads that ran in the period, and download the configuration.",
    ),
    ("or run `gputhrift reclaim`", "or ask an operator to turn on reclaim"),
    ("Set `suspend_program` and `resume_program` under [nodes].", "An operator can name them in the settings."),
    (" (`min_monthly_saving` under [fixes])", ""),
    // Waits.
    ("`gputhrift report` says", "the Health page says"),
    ("`gputhrift capacity`, with the same inputs, shows", "A prediction shows"),
    // Reclaim.
    ("run `gputhrift reclaim --resume`", "resume reclaim"),
    ("run gputhrift reclaim --resume", "resume reclaim"),
    ("stopping it needs --slurm or --kubernetes", "to stop it, the server must be connected to its scheduler"),
    ("the prolog from `gputhrift init --slurm-hooks`", "gputhrift's Slurm prolog"),
    ("The next run with --enforce", "The next run"),
    // Sources.
    ("Run `gputhrift doctor` for the steps", "The Health page has the steps"),
    (" (`gputhrift doctor` names the metrics)", ""),
    ("Use --from and --to to report on that part alone", "Choose a shorter period to see that part alone"),
    ("window with --from and --to", "period"),
    ("a report with no filter but --tenant", "a page with no filter but the tenant"),
    (", as --prometheus does", ""),
    ("give the samples with --prometheus or as files", "let Prometheus scrape them"),
    ("Add --slurm or --kubernetes", "Connect the server to Slurm or Kubernetes"),
    ("Add --slurm, or saved", "Connect the server to Slurm, or give it saved"),
    ("Read the nodes with --kubernetes", "Connect the server to Kubernetes"),
    ("Read Kubernetes in the same command, with --kubernetes or a saved listing", "Connect the server to Kubernetes"),
    ("that --timezone matches", "that the time zone in the settings matches"),
    ("a server's --dtype", "a server's option"),
];

/// Like [`PHRASES`], but the rest of the sentence goes too.
const ENDINGS: [(&str, &str); 2] = [("map it with --column ", "rename it"), (", add --column ", ", rename it")];
/// The lists in the settings that messages name in double brackets.
const RULES: [&str; 6] = ["price", "tenant", "charge", "reservation", "commitment", "workload"];

/// The default has no form, and only replaces the phrases.
#[derive(Default)]
pub struct Wording {
    /// The name and the label of each field.
    labels: Vec<(String, String)>,
}

fn escaped(text: &str) -> String {
    html! { (text) }.into_string()
}

impl Wording {
    pub fn of_form<'a>(labels: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        Self { labels: labels.map(|(name, label)| (name.to_owned(), label.to_owned())).collect() }
    }

    fn field(&self, name: &str) -> Option<&(String, String)> {
        self.labels.iter().find(|(own, _)| own.replace('_', "-") == name.replace('_', "-"))
    }

    /// The first field whose flag is in the message.
    pub fn first_named(&self, message: &str) -> Option<&str> {
        message.split(' ').find_map(|word| Some(self.field(flag_in(word)?.1)?.0.as_str()))
    }

    pub fn text(&self, text: &str) -> Markup {
        self.document(&escaped(&printable(text)))
    }

    /// For HTML that a report has rendered. Only the text between its tags changes.
    pub fn document(&self, document: &str) -> Markup {
        let mut result = String::new();
        for piece in document.split_inclusive('>') {
            let (text, tag) = piece.split_at(piece.find('<').unwrap_or(piece.len()));
            let is_plain = !text.contains("--") && !text.contains(['`', '[']);
            result += &if is_plain { text.to_owned() } else { self.reworded(text) };
            result += tag;
        }
        PreEscaped(result)
    }

    fn reworded(&self, text: &str) -> String {
        let mut text = text.replace("&apos;", "'");
        for (command, page) in PHRASES {
            text = text.replace(command, page);
        }
        for (command, page) in ENDINGS {
            while let Some(start) = text.find(command) {
                let end = text[start..].find(". ").map_or(text.trim_end_matches('.').len(), |length| start + length);
                text.replace_range(start..end, page);
            }
        }
        for name in RULES {
            text = text.replace(&format!("[[{name}]] rule"), &format!("{name} rule"));
            text = text.replace(&format!("[[{name}]]"), &format!("{name} rule"));
        }
        for table in Lever::ALL.iter().filter_map(|lever| lever.settings_table()).chain(["fixes", "labels"]) {
            text = text.replace(&format!("under [{table}] in the settings"), &format!("under [{table}]"));
            text = text.replace(&format!("under [{table}]"), &format!("in the {} settings", table.replace('_', " ")));
        }
        let parts: Vec<&str> = text.split('`').collect();
        // A lone backtick is part of somebody's name.
        if parts.len().is_multiple_of(2) {
            return self.without_flags(&text);
        }
        let reword = |(number, part): (usize, &&str)| match self.field(part) {
            _ if number.is_multiple_of(2) => self.without_flags(part),
            Some((_, label)) => format!("“{}”", escaped(label)),
            None => format!("<code>{part}</code>"),
        };
        parts.iter().enumerate().map(reword).collect()
    }

    /// A flag that is no field belongs to another program, such as an exporter, and must stay exact.
    fn without_flags(&self, text: &str) -> String {
        let reword = |word: &str| {
            let Some((before, name, after)) = flag_in(word) else { return word.to_owned() };
            match self.field(name) {
                Some((_, label)) => format!("{before}“{}”{after}", escaped(label)),
                None => {
                    let value = if after.starts_with('=') { after.trim_end_matches(['.', ',', ')']) } else { "" };
                    format!("{before}<code>--{name}{value}</code>{}", &after[value.len()..])
                }
            }
        };
        text.split(' ').map(reword).collect::<Vec<_>>().join(" ")
    }
}

/// Divides a word such as `(--gpu).` into what comes before the flag, the flag's name, and what follows.
fn flag_in(word: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = word.split_once("--").filter(|(before, _)| ["", "("].contains(before))?;
    let is_of_a_name = |character: char| character.is_ascii_alphanumeric() || character == '-';
    let (name, after) = rest.split_at(rest.find(|character| !is_of_a_name(character)).unwrap_or(rest.len()));
    name.starts_with(|character: char| character.is_ascii_lowercase()).then_some((before, name, after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_become_labels_and_names_stay_text() {
        let wording = Wording::of_form([("to", "Model"), ("to-rate", "Rate"), ("per_node", "Size")].into_iter());
        let text = |text: &str| wording.text(text).into_string();
        assert_eq!(text("Give --to-rate (--to), or `per-node`."), "Give “Rate” (“Model”), or “Size”.");
        assert_eq!(text("`<b>` is not job--to"), "<code>&lt;b&gt;</code> is not job--to");
        assert_eq!(text("If so, add --column a=b. See [[price]] 2."), "If so, rename it. See price rule 2.");
        assert_eq!(text("Add --gres=gpu:1."), "Add <code>--gres=gpu:1</code>.");
        assert_eq!(text("Set it under [spot]."), "Set it in the spot settings.");
        assert_eq!(text("it`s"), "it`s");
        assert_eq!(wording.first_named("lower --other or --to-rate, or --to"), Some("to-rate"));
        assert_eq!(wording.document("<i title=\"`a`\">`a`</i>").0, "<i title=\"`a`\"><code>a</code></i>");
    }
}
