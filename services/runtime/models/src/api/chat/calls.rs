//! Joins the pieces of tool calls, which servers split and label in many ways.

use reins_proto::v1::ToolCall;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::stream::keep;
use crate::calls::find_repeat;
use crate::fault::Fault;
use crate::json::{self, Text};
use crate::partial::PartialReply;

/// A slot for each of the partial's calls.
#[derive(Default)]
pub(super) struct Calls(Vec<Slot>);

#[derive(Default)]
struct Slot {
    index: Option<i64>,
    extra_content: Option<Box<RawValue>>,
    /// Where the arguments were last begun anew, if the server is one that does so. That shows only
    /// at the end, since an inner object can begin like the outer one.
    restart: usize,
}

/// A part of one tool call.
struct Piece<'a> {
    index: Option<i64>,
    id: &'a str,
    name: &'a str,
    arguments: &'a str,
}

impl Calls {
    pub fn add(&mut self, delta: CallDelta<'_>, partial: &mut PartialReply) -> Result<(), Fault> {
        let Function { name, arguments } = delta.function.unwrap_or_default();
        let quoted: Text;
        let arguments = match arguments {
            Some(object) if !object.get().starts_with('"') => object.get(),
            string => {
                quoted = json::parse(string)?;
                &quoted
            }
        };
        let piece = Piece { index: delta.index, id: &delta.id, name: &name, arguments };
        let position = match self.continued_by(&piece, &partial.calls) {
            Some(position) => position,
            None if piece.is_empty() && delta.extra_content.is_none() => return Ok(()),
            None => {
                // Without an id or an index of its own, it may only repeat the call that has them.
                let same_index = self.0.iter().rposition(|slot| slot.index == piece.index);
                let id = match same_index {
                    Some(at) if piece.id.is_empty() => partial.calls[at].id.clone(),
                    _ => String::new(),
                };
                self.0.push(Slot { index: piece.index, ..Slot::default() });
                partial.calls.push(ToolCall { id, ..ToolCall::default() });
                self.0.len() - 1
            }
        };
        let slot = &mut self.0[position];
        keep(&mut slot.extra_content, delta.extra_content, partial);
        let call = &mut partial.calls[position];
        if !piece.id.is_empty() && (call.id.is_empty() || call.name.is_empty()) {
            call.id = piece.id.into();
        }
        if call.name != piece.name {
            call.name.push_str(piece.name);
        }
        // Some servers send all of the arguments so far each time, or first send `{}` for none yet.
        let so_far = &call.arguments[slot.restart..];
        if piece.arguments.starts_with(if so_far == "{}" { "{" } else { so_far }) {
            slot.restart = call.arguments.len();
        }
        call.arguments.push_str(piece.arguments);
        Ok(())
    }

    /// The call that a piece belongs to, unless it starts one. Its index should say, but Gemini
    /// sends none and Ollama gives every call the same.
    fn continued_by(&self, piece: &Piece<'_>, calls: &[ToolCall]) -> Option<usize> {
        let indexed = self.0.last()?.index.is_some();
        let position = match piece.index {
            Some(_) if indexed => self.by_index(piece, calls)?,
            _ if piece.id.is_empty() => calls.len() - 1,
            _ => calls.iter().rposition(|call| call.id == piece.id || call.name.is_empty())?,
        };
        let call = &calls[position];
        if piece.name.is_empty() || call.name.is_empty() {
            return Some(position);
        }
        // A second name is a repetition, the rest of the first name, or the next call.
        if !piece.id.is_empty() && !call.id.is_empty() && piece.id != call.id {
            return None;
        }
        if piece.name != call.name {
            let is_rest =
                indexed && piece.id.is_empty() && !call.id.is_empty() && call.arguments.is_empty();
            return is_rest.then_some(position);
        }
        let was_placeholder = call.arguments == "{}" && !piece.id.is_empty();
        let starts_over = piece.arguments.starts_with('{')
            && call.arguments.trim_end().ends_with('}')
            && json::object(&call.arguments).is_some();
        (was_placeholder || !starts_over).then_some(position)
    }

    fn by_index(&self, piece: &Piece<'_>, calls: &[ToolCall]) -> Option<usize> {
        let at_index = self.0.iter().rposition(|slot| slot.index == piece.index);
        if !piece.name.is_empty()
            || piece.arguments.is_empty()
            || at_index.is_some_and(|at| calls[at].id == piece.id)
        {
            return at_index;
        }
        // Some servers give all calls one index and tell them apart by id. Others count every chunk.
        let by_id = calls.iter().rposition(|call| !piece.id.is_empty() && call.id == piece.id);
        let is_unfinished =
            |&last: &usize| piece.id.is_empty() && json::object(&calls[last].arguments).is_none();
        by_id.or(at_index).or_else(|| Some(calls.len() - 1).filter(is_unfinished))
    }

    pub fn end(&mut self, partial: &mut PartialReply) {
        // A signature that came ahead of its call, which then never came.
        if partial.calls.pop_if(|call| *call == ToolCall::default()).is_some() {
            self.0.pop();
        }
        for (slot, call) in self.0.iter_mut().zip(&mut partial.calls) {
            if let Some(whole) =
                call.arguments.strip_suffix("{}").filter(|it| json::object(it).is_some())
            {
                // A closing chunk has said that there are no more.
                call.arguments.truncate(whole.len());
            } else if (1..call.arguments.len()).contains(&slot.restart)
                && json::object(&call.arguments).is_none()
                && json::object(&call.arguments[slot.restart..]).is_some()
            {
                call.arguments.drain(..std::mem::take(&mut slot.restart));
            }
        }
        while let Some(position) = find_repeat(&partial.calls) {
            partial.calls.remove(position);
            self.0.remove(position);
        }
    }

    /// The `extra_content` of each call, if any has one.
    pub fn take_signatures(&mut self) -> Option<Vec<Option<Box<RawValue>>>> {
        let is_signed = self.0.iter().any(|slot| slot.extra_content.is_some());
        is_signed.then(|| self.0.drain(..).map(|slot| slot.extra_content).collect())
    }
}

impl Piece<'_> {
    fn is_empty(&self) -> bool {
        self.id.is_empty() && self.name.is_empty() && self.arguments.is_empty()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct CallDelta<'a> {
    index: Option<i64>,
    id: Text<'a>,
    function: Option<Function<'a>>,
    extra_content: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Function<'a> {
    name: Text<'a>,
    /// A string of JSON or, from some servers, the object itself.
    arguments: Option<&'a RawValue>,
}

impl<'a> From<Function<'a>> for CallDelta<'a> {
    fn from(function: Function<'a>) -> Self {
        Self { function: Some(function), ..Self::default() }
    }
}
