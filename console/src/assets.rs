//! The files of `web/`, as part of the program.

use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use crate::node::Routes;

macro_rules! embed {
    ($($path:literal,)+) => {
        &[$(($path, include_str!(concat!("../web/", $path)))),+]
    };
}

const FILES: &[(&str, &str)] = embed![
    "index.html",
    "icon.svg",
    "style.css",
    "api.js",
    "format.js",
    "main.js",
    "rates.js",
    "pages/brokers.js",
    "pages/group.js",
    "pages/groups.js",
    "pages/moves.js",
    "pages/overview.js",
    "pages/settings.js",
    "pages/topic-configs.js",
    "pages/topic-partitions.js",
    "pages/topic-records.js",
    "pages/topic.js",
    "pages/topics.js",
    "ui/chart.js",
    "ui/dialog.js",
    "ui/dom.js",
    "ui/live.js",
    "ui/table.js",
    "ui/widgets.js",
];

pub(crate) fn routes() -> Routes {
    FILES.iter().fold(Routes::new(), |routes, &(path, text)| {
        let route = format!("/{}", path.trim_end_matches("index.html"));
        routes.route(&route, get(async move || ([(CONTENT_TYPE, content_type(path))], text)))
    })
}

fn content_type(path: &str) -> &'static str {
    match path.rsplit_once('.') {
        Some((_, "html")) => "text/html; charset=utf-8",
        Some((_, "css")) => "text/css; charset=utf-8",
        Some((_, "svg")) => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
