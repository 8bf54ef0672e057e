//! The commands that read a ledger and print one document: `report`, `capacity` and `demo`.

use std::path::Path;

use gputhrift_ledger::Dimension;
use gputhrift_model::time::DAY;
use gputhrift_model::words::printable;
use gputhrift_pipeline::Settings;
use gputhrift_pipeline::demo::{BILL_FILE, CLUSTERS_FOLDER, Demo, MONTH_FILE};
use gputhrift_pipeline::files::DEFAULT_SETTINGS;
use gputhrift_pipeline::fixes::{self, FIXES};
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::{Audit, AuditOptions, Error, Inputs, Request};
use gputhrift_report::{Audience, Format, Report};

use crate::args::{CapacityOptions, Layout, ReportView, Scope};
use crate::explaining;
use crate::output::{Output, note};
use crate::progress::Bar;

pub fn report(inputs: &Inputs, mut request: Request, layout: &Layout, output: &Output) -> Result<(), Error> {
    let (audience, days, usual) = match layout.view {
        ReportView::Full => (Audience::Operator, None, &[Dimension::Tenant][..]),
        ReportView::Monthly => (Audience::Monthly, None, &[Dimension::Tenant][..]),
        ReportView::Weekly => (Audience::Weekly, Some(7), &[Dimension::Tenant][..]),
        ReportView::Daily => (Audience::Daily, Some(1), &[Dimension::User, Dimension::Tenant][..]),
        ReportView::Statement => (Audience::Tenant, None, &[Dimension::Workload][..]),
    };
    if layout.view == ReportView::Statement
        && !matches!(&request.filter.tenants[..], [name] if !name.contains(['*', '?']))
    {
        return Err(Error::BadInput("a statement is for one tenant; name it with --tenant".to_owned()));
    }
    if let Some(days) = days.filter(|_| request.period == Period::ALL) {
        request.period = Period::Last(days * DAY);
    }
    if let Some(folder) = &layout.emit {
        FIXES.refuse_a_foreign_one(folder)?;
    }
    let mut by = Vec::new();
    for &dimension in &layout.by {
        if !by.contains(&dimension) {
            by.push(dimension);
        }
    }

    let audit =
        Audit::run(inputs, request.clone(), AuditOptions::new(&Bar::default()).with_site_data().with_history())?;
    let report = Report { audience, ..audit.report(if by.is_empty() { usual } else { &by }) };
    if audience == Audience::Tenant && report.chargeback.lines.is_empty() {
        return Err(Error::BadInput(format!(
            "`{}` held no GPU in this window, so it has no statement",
            request.filter.tenants[0]
        )));
    }
    output.report(&report, layout)?;
    if let Some(folder) = &layout.emit {
        let written = fixes::emit(folder, &audit, &report)?;
        let planned = fixes::emit_plan(folder, &audit, &report, inputs, &Bar::default());
        let planned = planned.inspect_err(|error| {
            note(&format!("warning: no plan for sharing was written: {}", printable(&error.to_string())))
        });
        note(&format!(
            "Wrote {} files. Start with {}.",
            written + planned.unwrap_or(0),
            folder.join(FIXES.index).display()
        ));
    }
    let verdict = layout.fail_over.map_or(Ok(()), |budget| budget.check(&report));
    // The program ends here, and freeing a large ledger row by row would only delay that.
    std::mem::forget((audit, report));
    verdict
}

pub fn capacity(inputs: &Inputs, request: Request, options: CapacityOptions, output: &Output) -> Result<(), Error> {
    let question = options.question(output.usual_format() == Format::Html);
    let audit = Audit::run(inputs, request, AuditOptions::new(&Bar::default()).with_site_data())?;
    let answer = audit.capacity(&audit.view(), &question)?;
    // As after a report, freeing the ledger would only delay the end.
    std::mem::forget(audit);
    output.show(&answer.warnings, |format| answer.render(format))
}

/// A site's own settings say nothing about the simulated fleet, unless they are asked for.
pub fn demo(
    settings: Option<Settings>,
    write: Option<&Path>,
    subject: Option<&str>,
    scope: Scope,
    layout: &Layout,
    output: &Output,
) -> Result<(), Error> {
    let demo = Demo::default();
    let mut inputs = demo.inputs();
    inputs.site.retain(|_| settings.as_ref().is_none_or(|settings| settings.site.tables.is_empty()));
    let request = scope.request(settings.unwrap_or_else(Demo::settings), demo.now())?;
    if let Some(folder) = write {
        demo.write(folder)?;
    }
    match subject {
        Some(subject) => explaining::show(&inputs, request, subject, output),
        None => report(&inputs, request, layout, output),
    }?;
    if let Some(folder) = write {
        note(&format!(
            "Wrote the inputs. Try: gputhrift report {} {} {} --config {}",
            folder.join(MONTH_FILE).display(),
            folder.join(CLUSTERS_FOLDER).display(),
            folder.join(BILL_FILE).display(),
            folder.join(DEFAULT_SETTINGS).display()
        ));
    }
    Ok(())
}
