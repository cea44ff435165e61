//! Captures what the process tells `tracing`. A test that uses it needs a process of its own.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Scope};
use tracing_subscriber::util::SubscriberInitExt;

/// An event, or the opening of a span.
#[derive(Clone, Debug)]
pub struct Record {
    pub is_span: bool,
    pub level: Level,
    pub target: &'static str,
    /// Its own fields, the message among them.
    pub text: String,
    /// The names of the spans it is in, outermost first. A span is in itself.
    pub scope: Vec<&'static str>,
}

#[derive(Clone, Default)]
pub struct Logs(Arc<Mutex<Vec<Record>>>);

impl Logs {
    pub fn capture() -> Self {
        let logs = Self::default();
        tracing_subscriber::registry().with(logs.clone()).init();
        logs
    }

    pub fn all(&self) -> Vec<Record> {
        self.0.lock().unwrap().clone()
    }

    /// The events at `level` or a more severe one.
    pub fn events(&self, level: Level) -> Vec<Record> {
        let mut records = self.all();
        records.retain(|record| !record.is_span && record.level <= level);
        records
    }

    fn push<S>(&self, metadata: &'static Metadata<'_>, text: String, scope: Option<Scope<'_, S>>)
    where
        S: for<'a> LookupSpan<'a>,
    {
        let spans = scope.into_iter().flat_map(Scope::from_root);
        self.0.lock().unwrap().push(Record {
            is_span: metadata.is_span(),
            level: *metadata.level(),
            target: metadata.target(),
            text,
            scope: spans.map(|span| span.name()).collect(),
        });
    }
}

fn writer(text: &mut String) -> impl FnMut(&Field, &dyn Debug) {
    move |field, value| write!(text, "{field}={value:?} ").unwrap()
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Logs {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut text = String::new();
        span.record(&mut writer(&mut text));
        self.push(span.metadata(), text, context.span_scope(id));
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut writer(&mut text));
        self.push(event.metadata(), text, context.event_scope(event));
    }
}
