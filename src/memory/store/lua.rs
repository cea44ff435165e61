//! Runs a connection's commands, and with them the scripts, on Lua 5.1 as Redis does.

use std::collections::HashMap;

use mlua::{Function, Lua, LuaOptions, StdLib, Table, Value, Variadic};

use super::args::{ARITY, integer, word};
use super::frame::{Answered, Bytes, Frame};
use super::state::{SessionId, Store};
use super::{commands, server};

pub(crate) struct Interpreter {
    /// While a script runs, its application data is the store.
    lua: Lua,
    /// By hash. They outlive a store's restart, which no client can tell from having resent them.
    scripts: HashMap<Bytes, Function>,
}

impl Default for Interpreter {
    fn default() -> Self {
        let (lua, scripts) = (new_lua(), HashMap::new());
        let lua = lua.expect("only a lack of memory keeps Lua from starting");
        Self { lua, scripts }
    }
}

impl Interpreter {
    pub(crate) fn execute(
        &mut self,
        store: &mut Store,
        session: SessionId,
        command: &[Bytes],
    ) -> Frame {
        let name = command.first().map(|it| word(it)).unwrap_or_default();
        let answer = match (name.as_str(), command) {
            ("EVAL", [_, source, rest @ ..]) => self
                .compile(source)
                .and_then(|it| self.run(store, &it, rest)),
            ("EVALSHA", [_, hash, rest @ ..]) => self.run(store, hash, rest),
            ("HELLO", [_, args @ ..]) => Ok(server::hello(store, session, args)),
            ("SUBSCRIBE", [_, channel]) => Ok(server::subscribe(store, session, channel, true)),
            ("UNSUBSCRIBE", [_, channel]) => Ok(server::subscribe(store, session, channel, false)),
            _ => commands::run(store, command),
        };
        answer.unwrap_or_else(Frame::Error)
    }

    /// Gives the script's hash.
    fn compile(&mut self, source: &[u8]) -> Result<Bytes, String> {
        let hash = Bytes::from(sha1_hex(source));
        if !self.scripts.contains_key(&hash) {
            let script = self.lua.load(source).set_name("script").into_function();
            self.scripts
                .insert(hash.clone(), script.map_err(complaint)?);
        }
        Ok(hash)
    }

    fn run(&self, store: &mut Store, hash: &[u8], args: &[Bytes]) -> Answered {
        let script = self
            .scripts
            .get(hash)
            .ok_or("NOSCRIPT No matching script")?;
        let (count, args) = args.split_first().ok_or(ARITY)?;
        let (keys, args) = args
            .split_at_checked(integer(count)? as usize)
            .ok_or(ARITY)?;
        let (lua, globals) = (&self.lua, self.lua.globals());
        let call = || {
            for (name, words) in [("KEYS", keys), ("ARGV", args)] {
                let words = words.iter().map(|it| mlua::BString::from(&it[..]));
                globals.raw_set(name, lua.create_sequence_from(words)?)?;
            }
            to_frame(globals.raw_get::<Function>("run_script")?.call(script)?)
        };
        lua.set_app_data(std::mem::take(store));
        let reply = call();
        *store = lua.remove_app_data().unwrap_or_default();
        reply.map_err(complaint)
    }
}

fn new_lua() -> mlua::Result<Lua> {
    let libraries = StdLib::TABLE | StdLib::STRING | StdLib::MATH;
    let lua = Lua::new_with(libraries, LuaOptions::new())?;
    let command = lua.create_function(|lua, words: Variadic<Value>| {
        let words: Option<Vec<_>> = words.iter().map(to_word).collect();
        let answer = words.zip(lua.app_data_mut::<Store>());
        let answer = answer.map(|(words, mut store)| commands::run(&mut store, &words));
        let answer = answer.unwrap_or(Err("ERR arguments must be strings or integers".into()));
        to_lua(lua, answer.unwrap_or_else(Frame::Error))
    })?;
    let hash = lua.create_function(|_, text: mlua::BString| Ok(sha1_hex(&text)))?;
    (lua.load(include_str!("environment.lua"))).call::<()>((command, hash))?;
    Ok(lua)
}

fn sha1_hex(bytes: &[u8]) -> String {
    sha1_smol::Sha1::from(bytes).digest().to_string()
}

fn complaint(error: mlua::Error) -> String {
    format!("ERR {error}")
}

fn to_word(value: &Value) -> Option<Bytes> {
    match value {
        Value::String(text) => Some(text.as_bytes().to_vec()),
        Value::Integer(number) => Some(number.to_string().into()),
        Value::Number(number) => Some(number.to_string().into()),
        _ => None,
    }
}

fn to_lua(lua: &Lua, frame: Frame) -> mlua::Result<Value> {
    Ok(match frame {
        Frame::Nil => Value::Boolean(false),
        Frame::Integer(number) => Value::Number(number as f64),
        Frame::Bulk(bytes) => Value::String(lua.create_string(bytes)?),
        Frame::Status(text) => Value::Table(lua.create_table_from([("ok", text)])?),
        Frame::Error(text) => Value::Table(lua.create_table_from([("err", text)])?),
        Frame::Array(items) | Frame::Push(items) => {
            let table = lua.create_table_with_capacity(items.len(), 0)?;
            for item in items {
                table.raw_push(to_lua(lua, item)?)?;
            }
            Value::Table(table)
        }
    })
}

fn to_frame(value: Value) -> mlua::Result<Frame> {
    let text = |table: &Table, field| {
        let text = table.raw_get::<Option<mlua::BString>>(field)?;
        mlua::Result::Ok(text.map(|it| String::from_utf8_lossy(&it).into_owned()))
    };
    Ok(match value {
        Value::Boolean(true) => Frame::Integer(1),
        // A C `int` on some systems.
        #[allow(clippy::useless_conversion)]
        Value::Integer(number) => Frame::Integer(number.into()),
        Value::Number(number) => Frame::Integer(number as i64),
        Value::String(bytes) => Frame::bulk(bytes.as_bytes()),
        Value::Table(table) => match (text(&table, "err")?, text(&table, "ok")?) {
            (Some(error), _) => Frame::Error(error),
            (_, Some(status)) => Frame::Status(status),
            _ => {
                let items = table.sequence_values().map(|item| to_frame(item?));
                Frame::Array(items.collect::<mlua::Result<_>>()?)
            }
        },
        _ => Frame::Nil,
    })
}
