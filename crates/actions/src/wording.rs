//! A notice's words. Names that users chose are made harmless before any template sees them.

use std::path::Path;

use gputhrift_model::keep::{Keep, UNTIL_ANNOTATION};
use gputhrift_model::settings::{Action, Settings};
use gputhrift_model::telemetry::WorkloadKind;
use gputhrift_model::time::{self, HOUR, MINUTE, Millis};
use gputhrift_model::words::{closest, duration, grouped, moment_with_zone, printable, quantity};
use gputhrift_reclaim::{Notice, NoticeKind, Who};
use gputhrift_sources::{excerpt, read_text};
use minijinja::{Environment, UndefinedBehavior, Value, context};

/// The first line of each is its title.
pub const TEMPLATES: [(&str, &str); 6] = [
    ("warning.txt", include_str!("../templates/warning.txt")),
    ("notice.txt", include_str!("../templates/notice.txt")),
    ("withdrawn.txt", include_str!("../templates/withdrawn.txt")),
    ("cancelled.txt", include_str!("../templates/cancelled.txt")),
    ("halted.txt", include_str!("../templates/halted.txt")),
    ("test.txt", include_str!("../templates/test.txt")),
];
const LONGEST_NAME: usize = 200;
const DEVICES_LISTED: usize = 8;
const USUAL_KEEP: Millis = 4 * HOUR;

pub type Link = Box<dyn Fn(&Notice, Millis) -> String>;

pub struct Wording<'a> {
    pub(crate) link: Option<Link>,
    templates: Environment<'static>,
    settings: &'a Settings,
}

pub struct Message {
    /// One line.
    pub title: String,
    pub body: String,
}

impl<'a> Wording<'a> {
    /// Every template is checked here, so that a slip shows before any notice depends on it.
    pub fn new(settings: &'a Settings) -> Result<Self, String> {
        let mut wording = Self { link: None, templates: Environment::new(), settings };
        wording.templates.set_undefined_behavior(UndefinedBehavior::Strict);
        let syntax = minijinja::syntax::SyntaxConfig::builder().trim_blocks(true).build();
        wording.templates.set_syntax(syntax.map_err(|error| error.to_string())?);
        let folder = settings.reclaim.templates.as_deref();
        folder.map(refuse_strangers).transpose()?;
        let lines = vec![String::new()];
        let values = wording.values(&Notice { evidence: lines.clone(), undo: lines, ..Notice::default() }, 0);
        let known: Vec<String> = values.try_iter().into_iter().flatten().map(|key| key.to_string()).collect();
        let functions: Vec<String> = wording.templates.globals().map(|(name, _)| name.to_owned()).collect();
        for (name, built_in) in TEMPLATES {
            let own = folder.map(|folder| folder.join(name)).filter(|path| path.exists());
            let wrong =
                |cause: String| format!("{}: {cause}", own.as_deref().unwrap_or(Path::new(name)).display());
            let text = own
                .as_deref()
                .map_or(Ok(built_in.to_owned()), read_text)
                .map_err(|error| error.to_string())?;
            wording
                .templates
                .add_template_owned(name, text.replace("\r\n", "\n"))
                .map_err(|error| wrong(error.to_string()))?;
            let used =
                wording.templates.get_template(name).map(|template| template.undeclared_variables(false));
            if let Some(unknown) = used
                .into_iter()
                .flatten()
                .filter(|word| !known.contains(word) && !functions.contains(word))
                .min()
            {
                let hint = closest(&unknown, known.iter().map(String::as_str))
                    .map(|meant| format!("did you mean `{meant}`?"));
                return Err(wrong(format!(
                    "there is no `{unknown}`; {}",
                    hint.unwrap_or(format!("it can use {}", known.join(", ")))
                )));
            }
            wording.render(name, &values).map_err(wrong)?;
        }
        Ok(wording)
    }

    pub(crate) fn message(&self, notice: &Notice, now: Millis) -> Result<Message, String> {
        let kind = if notice.kind == NoticeKind::Closed { NoticeKind::Withdrawn } else { notice.kind };
        self.render(&format!("{}.txt", kind.name()), &self.values(notice, now))
    }

    fn render(&self, name: &str, values: &Value) -> Result<Message, String> {
        let text = self.templates.get_template(name).and_then(|template| template.render(values.clone()));
        let text = text.map_err(|error| error.to_string())?;
        let (title, body) =
            text.trim().split_once('\n').ok_or("a template needs a line for its title, and then a text")?;
        Ok(Message { title: printable(title.trim()), body: body.trim().to_owned() })
    }

    fn values(&self, notice: &Notice, now: Millis) -> Value {
        let Settings { timezone, currency, reclaim, .. } = self.settings;
        let first = notice.members.first().cloned().unwrap_or_default();
        let moment = |at: Millis| moment_with_zone(at, timezone);
        let about = if notice.has_indicative_price { "about " } else { "" };
        let cost = |hours: f64| {
            notice
                .hourly
                .map(|rate| format!("{about}{} {currency}", grouped(rate * hours, 2)))
                .unwrap_or_default()
        };
        let more = notice
            .evidence
            .len()
            .checked_sub(DEVICES_LISTED)
            .filter(|&more| more > 0)
            .map(|more| format!("and {more} more"));
        let evidence: Vec<String> =
            notice.evidence.iter().take(DEVICES_LISTED).map(|line| harmless(line)).chain(more).collect();
        let is_named = !first.cluster.is_empty()
            && self.settings.cluster.iter().any(|cluster| cluster.name == first.cluster);
        let [keep_command, scheduler_command] =
            commands(&first, is_named, notice.keep.min(USUAL_KEEP), now).unwrap_or_default();
        let gpus = if notice.gpus.fract() == 0.0 { grouped(notice.gpus, 0) } else { quantity(notice.gpus) };
        context! {
                   what => what(&notice.members),
                   subject => harmless(&first.subject),
                   name => harmless(&first.name),
                   user => harmless(&first.owner.user),
                   tenant => harmless(&first.tenant),
                   cluster => harmless(&first.cluster),
        controller => if first.is_slurm() { String::new() } else { harmless(&first.controller) },
                   gpus => format!("{gpus} GPU{}", if gpus == "1" { "" } else { "s" }),
                   state => if notice.is_stuck { "stuck" } else { "idle" },
                   since => moment(notice.since),
                   idle_for => duration((now - notice.since).max(0)),
                   evidence => evidence,
                   cost_per_hour => cost(1.0),
                   cost_per_day => cost(24.0),
                   deadline => notice.deadline.map(moment).unwrap_or_default(),
                   action => match notice.action {
                       Some(Action::Requeue) => "requeued",
                       Some(Action::Hold) => "requeued and held",
                       _ if first.is_slurm() => "cancelled",
                       _ => "stopped",
                   },
                   keep_for => duration(notice.keep),
                   link => self.link.as_ref().filter(|_| !first.id.is_empty()).map(|link| link(notice, now)).unwrap_or_default(),
                   keep_command => keep_command,
                   scheduler_command => scheduler_command,
                   reason => if notice.members.is_empty() { notice.reason.clone() } else { harmless(&notice.reason) },
                   undo => notice.undo.clone(),
                   contact => reclaim.contact.clone().unwrap_or_default(),
               }
    }
}

fn refuse_strangers(folder: &Path) -> Result<(), String> {
    let entries = folder.read_dir().map_err(|error| format!("{}: {}", folder.display(), error.kind()))?;
    let names = TEMPLATES.map(|(name, _)| name);
    let mut files = entries.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
    match files.find(|file| file.to_lowercase().ends_with(".txt") && !names.contains(&file.as_str())) {
        Some(file) => Err(format!(
            "{}: no notice has the template {file}; they are {}",
            folder.display(),
            names.join(", ")
        )),
        None => Ok(()),
    }
}

fn what(members: &[Who]) -> String {
    let Some(first) = members.first() else { return String::new() };
    let name = match (first.owner.kind, members.len()) {
        (WorkloadKind::SlurmJob, 1) => format!("Job {}", first.subject),
        (WorkloadKind::SlurmJob, _) if !first.controller.is_empty() => format!("Job {}", first.controller),
        (WorkloadKind::Pod, 1) => format!("Pod {}", first.subject),
        (WorkloadKind::Pod, pods) if !first.controller.is_empty() => {
            format!("{}, with {pods} pods,", first.controller)
        }
        _ => format!("Workload {}", first.subject),
    };
    harmless(&name)
}

/// For a name that a scheduler could have given. An answer on one member keeps all.
fn commands(who: &Who, with_cluster: bool, length: Millis, now: Millis) -> Option<[String; 2]> {
    let subject =
        who.owner.subject().filter(|subject| subject.chars().all(is_plain) && !subject.starts_with('-'))?;
    let until = Keep { until: Some(time::floor(now + length, MINUTE)), reason: String::new() }.until_text();
    let own = match who.owner.kind {
        WorkloadKind::SlurmJob => format!("scontrol update JobId={subject} Comment=gputhrift-keep={until}"),
        WorkloadKind::Pod => {
            format!(
                "kubectl annotate --overwrite -n {} pod {} {UNTIL_ANNOTATION}={until}",
                who.owner.namespace, who.owner.workload
            )
        }
        WorkloadKind::Other => return None,
    };
    let length = if length % HOUR == 0 {
        format!("{}h", length / HOUR)
    } else {
        format!("{}m", (length / MINUTE).max(1))
    };
    let cluster = if with_cluster && who.cluster.chars().all(is_plain) {
        format!("{}:", who.cluster)
    } else {
        String::new()
    };
    Some([format!("gputhrift ack {cluster}{subject} --for {length} --reason 'why'"), own])
}

pub(crate) fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-._/+".contains(character)
}

pub(crate) fn harmless(name: &str) -> String {
    without_markup(&printable(&excerpt(name, LONGEST_NAME)))
}

/// The same text goes into mail, chat and whatever an alert is passed on to, and each has its own markup. So what
/// could start a tag, a link, a mention or a style becomes its full-width form, which none of them reads.
pub(crate) fn without_markup(text: &str) -> String {
    let characters: Vec<char> = text.chars().collect();
    let at = |position: Option<usize>| {
        position.and_then(|position| characters.get(position)).copied().unwrap_or(' ')
    };
    let each = characters.iter().enumerate().map(|(position, &character)| {
        let (before, after) = (at(position.checked_sub(1)), at(Some(position + 1)));
        let is_markup = match character {
            '_' => !(before.is_alphanumeric() && after.is_alphanumeric()),
            ':' => after == '/',
            '=' => after == '?',
            _ => "<>@*`~[]|&#{}".contains(character),
        };
        char::from_u32(u32::from(character) + 0xfee0).filter(|_| is_markup).unwrap_or(character)
    });
    each.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_markup_and_keep_their_look() {
        assert_eq!(harmless("100_1 bert-large.v2 (Ünï)"), "100_1 bert-large.v2 (Ünï)");
        assert_eq!(
            harmless("<!channel> @here *a* _b_ [c](https://x)\r\nBcc: y"),
            "＜!channel＞ ＠here ＊a＊ ＿b＿ ［c］(https：//x)\\r\\nBcc: y"
        );
    }
}
