//! Signing in to the pages with a token.

use maud::html;

use super::layout;
use crate::access;
use crate::call::Call;
use crate::reply::{Answer, Reply};

fn ask(call: &Call, complaint: Option<&str>) -> Answer {
    let body = html! {
        section.narrow {
            h1 { "Sign in" }
            @if let Some(complaint) = complaint { p.notice.alert role="alert" { (complaint) } }
            form.fields method="post" action="/login" {
                input type="hidden" name="next" value=[call.get("next")];
                label.wide { "Token" input type="password" name="token" autocomplete="current-password" required autofocus; }
                button.primary { "Sign in" }
            }
            p.faint { "The GPU platform's operators give out tokens." }
        }
    };
    layout::page(call, "Sign in", body)
}

pub fn form(call: &Call) -> Answer {
    if call.site.settings().server.token.is_empty() {
        Ok(Reply::redirect("/".to_owned()))
    } else {
        ask(call, None)
    }
}

pub fn begin(call: &Call) -> Answer {
    let Some(token) = access::token(&call.site.settings().server, call.get("token").unwrap_or_default())
    else {
        return Ok(Reply { status: 401, ..ask(call, Some("That token is not known here."))? });
    };
    // Anything else could lead to another site.
    let is_own = |path: &&str| {
        path.starts_with('/')
            && !path.starts_with("//")
            && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
    };
    Ok(Reply::redirect(call.get("next").filter(is_own).unwrap_or("/").to_owned())
        .with("set-cookie", access::cookie(call.site, Some(token))?))
}

pub fn end(call: &Call) -> Answer {
    Ok(Reply::redirect("/login".to_owned()).with("set-cookie", access::cookie(call.site, None)?))
}
