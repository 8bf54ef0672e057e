//! One finding, with its evidence, its fix and what was decided.

use gputhrift_levers::Finding;
use gputhrift_levers::fix::Selection;
use gputhrift_model::finding::SavingKind;
use gputhrift_model::words::printable;
use gputhrift_report::figures::{Figures, minute, starred};
use gputhrift_report::{capitalized, how_often, shows};
use gputhrift_savings::tracking::{DecisionError, Stage};
use maud::{Markup, html};

use super::fields::{Control, Field, Fields};
use super::{findings as list, layout, names, parts, savings};
use crate::context::RequestContext;
use crate::findings::deciding::{self, Refusal};
use crate::findings::{self, FindingStatus};
use crate::form::{FormErrors, Problem};
use crate::reply::{HttpError, HttpResult, Reply};

pub fn page(context: &RequestContext) -> HttpResult {
    show(context, None, &[])
}

pub fn decide(context: &RequestContext) -> HttpResult {
    let mut conflicts = Vec::new();
    let errors = match deciding::asked(context) {
        Err(errors) => errors,
        Ok(asked) => match deciding::decide_one(context, &asked)? {
            Ok(saved) => {
                let list = context.get("list").unwrap_or_default();
                let pairs = [("id", saved.id.as_str()), ("list", list), ("saved", "1")];
                return Ok(Reply::redirect(context.link_to("/finding", &pairs)));
            }
            Err(Refusal::Decision(DecisionError::Conflict(fields))) => {
                conflicts.extend(fields.iter().map(|&(name, _)| name));
                FormErrors { fields: fields.into_iter().map(conflict).collect(), other: None }
            }
            Err(Refusal::Missing) => return Err(Refusal::Missing.into()),
            Err(refusal @ Refusal::NotMeasurable) => FormErrors::at("done_on", HttpError::from(refusal).message),
            Err(Refusal::Decision(error)) => FormErrors::at("reason", error),
        },
    };
    Ok(Reply { status: if conflicts.is_empty() { 400 } else { 409 }, ..show(context, Some(errors), &conflicts)? })
}

fn conflict((name, current): (&str, String)) -> (String, Problem) {
    let change =
        if current.is_empty() { "cleared this".to_owned() } else { format!("changed this to “{current}”") };
    let message = format!("Someone else has {change}, so nothing was saved. Save again to use your value instead.");
    (name.to_owned(), Problem::Other(message))
}

fn show(context: &RequestContext, errors: Option<FormErrors>, conflicts: &[&str]) -> HttpResult {
    let one = &findings::one(context)?;
    let settings = context.config.settings();
    let (figures, config) = (Figures::whole(&settings.currency), settings.lever_config());
    let selection = Selection::new(one.finding.as_slice(), &config);
    let title = parts::tracked_title(one);
    let user = one.finding.as_ref().and_then(|finding| finding.user.as_deref());
    let owner = list::owner(context, &*context.unfiltered_report()?, &one.tenant, user);
    let back = list::link_back(context);
    let body = html! {
        nav.trail aria-label="Levels" { a href=(back) { "Findings" } " › " (title) }
        h1 { (printable(&one.display_name())) }
        p.faint { (title) (owner) " · " (one.stage.name()) }
        @if context.get("saved").is_some() {
            p.notice role="status" { "Your changes were saved. " a href=(back) { "Back to the list" } }
        }
        @if let Some(result) = &one.result { (savings::verification(result, &one.lever, &figures)) }
        div.pair {
            @match &one.finding {
                Some(finding) => (evidence(context, finding, &figures)),
                None => section { h2 { "No longer found" } p { "This finding does not appear in this period." } },
            }
            (decision(context, one, errors, conflicts)?)
        }
        @if let Some(result) = &one.earlier_result {
            section {
                h2 { "Measured since it was last marked as done" }
                (savings::verification(result, &one.lever, &figures))
            }
        }
        @for (_, reason) in &selection.left_out {
            section { h2 { "There is no configuration to copy" } p { (parts::prose(reason)) } }
        }
        @for file in selection.files(&config) {
            section {
                h2 { "Configuration to apply" }
                p.faint { (parts::prose(file.purpose)) }
                (parts::to_copy(&file.text))
            }
        }
    };
    layout::page(context, &one.subject, body)
}

/// A subject may be a workload, a node, a GPU or a GPU model, or only describe several of them.
fn subject_link(context: &RequestContext, finding: &Finding) -> Option<String> {
    let all = context.names(context.period().ok()?).ok()?;
    let name = all.standing_for(&finding.subject)?;
    names::link(context, name.kind.filter(), &name.text)
}

fn evidence(context: &RequestContext, finding: &Finding, figures: &Figures) -> Markup {
    let saving = finding.monthly_saving;
    let capacity = finding.monthly_capacity.expected.filter(|&money| finding.kind == SavingKind::Cash && shows(money));
    html! {
        section {
            h2 {
                (starred(figures.saving(saving.expected), finding.indicative))
                " of " (finding.kind.name()) " " (how_often(finding))
            }
            p.faint {
                "Range: " (figures.saving_range(saving))
                @if finding.indicative { ". The asterisk marks indicative list prices." }
            }
            @if capacity.is_some() {
                p {
                    "The fix also frees " (starred(figures.saving(capacity), finding.indicative))
                    " of capacity, which is still paid for."
                }
            }
            @let text = finding.text();
            dl {
                dt { "Fix" } dd {
                    @match &text.command {
                        Some(command) => { (parts::prose(&text.fix)) (parts::to_copy(command)) },
                        None => (parts::with_copy_button(html! { span { (parts::prose(&text.fix)) } })),
                    }
                }
                dt { "Risk" } dd { (parts::prose(&text.risk)) }
                dt { "Evidence" } dd { (parts::prose(&text.evidence.join(" "))) }
                dt { "Formula" } dd { (printable(&text.formula)) }
                @if !text.assumptions.is_empty() {
                    dt { "Assumptions" } dd { (parts::prose(&text.assumptions.join(" "))) }
                }
            }
            @if let Some(link) = subject_link(context, finding) {
                p { a href=(link) { "Show " (printable(&finding.subject)) } }
            }
        }
    }
}

fn decision(
    context: &RequestContext,
    one: &FindingStatus,
    errors: Option<FormErrors>,
    conflicts: &[&str],
) -> Result<Markup, HttpError> {
    let done_on = one.result.as_ref().or(one.earlier_result.as_ref()).map_or("", |result| &result.done[..10]);
    let stages = Stage::ALL.map(|stage| (stage.name().to_owned(), capitalized(stage.name())));
    let fields = vec![
        Field::new("stage", "Stage").control(Control::Choice(stages.into())).initial(one.stage.name()),
        Field::new("assignee", "Assignee").initial(one.assignee.as_deref().unwrap_or_default()),
        Field::new("reason", "Note or reason")
            .hint("Required to dismiss the finding.")
            .initial(one.reason.as_deref().unwrap_or_default()),
        Field::new("done_on", "Done on").control(Control::Date).hint("The default is today.").initial(done_on),
    ];
    // After an error the form still knows what was seen at first, so that it undoes nobody's change.
    let seen = |field: &Field| {
        let name = format!("seen_{}", field.name);
        let sent = context.sent(&name).filter(|_| !conflicts.contains(&field.name.as_str()));
        let value = sent.unwrap_or(&field.initial).to_owned();
        (name, value)
    };
    let seen: Vec<(String, String)> = fields.iter().map(seen).collect();
    let mut fields = Fields::new(context, fields);
    if let Some(errors) = errors {
        fields.take::<()>(Err(errors))?;
    }
    let own = [("id", one.id.as_str()), ("list", context.get("list").unwrap_or_default())];
    Ok(html! {
        section {
            h2 { "Decision" }
            form.fields method="post" action="/finding" novalidate {
                (layout::hidden(context.scope().chain(own)))
                (layout::hidden(seen.iter().map(|(name, value)| (name.as_str(), value.as_str()))))
                (fields.summary())
                (fields.inputs())
                button.primary { "Save" }
            }
            @if !one.history.is_empty() {
                h3 { "History" }
                ul { @for line in one.history.iter().rev() {
                    li { (minute(&line.at)) ": " (printable(&line.by)) " " (printable(&line.what)) }
                } }
            }
        }
    })
}
