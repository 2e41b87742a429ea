//! Finding and naming the tensors in what `torch.save` pickled.
//!
//! A pickle is a graph. A tensor gets a name for each path that leads to it without passing an object twice.

use std::fmt::Write;

use tapegrad_tensor::{Result, bail};

use super::pickle::{Call, Object, Pickle, Value};
use super::rebuild::Rebuilt;
use super::view::View;
use crate::LoadOptions;
use crate::entry::{Entries, Entry, Unsupported};
use crate::fault::require;
use crate::limits::{MOST_DEPTH, MOST_HEADER_BYTES};

/// A pickle can refer to one container many times, so that a few bytes stand for billions of values. These are the
/// steps and the tensors that a search may take beyond one for each value and object that is really there.
const MOST_EXTRA_STEPS: usize = 8 << 20;
const MOST_EXTRA_TENSORS: usize = 1 << 16;
/// Up to four objects stand behind one key, as do a module, its attributes and its dict of children.
const MOST_LEVELS: usize = 4 * MOST_DEPTH;
/// The most items of a tuple that names an entry.
const MOST_KEY_ITEMS: usize = 16;

/// The wanted tensors under their dotted paths. A tensor that is the whole pickle is named `tensor`.
pub(super) fn find_tensors<'a>(pickle: &'a Pickle, options: &LoadOptions) -> Result<Entries<View<'a>>> {
    let is_open = leads_to_tensor(pickle);
    if !is_open.contains(&true) {
        return check_is_plain_dict(pickle).map(|()| Vec::new());
    }
    let values: usize = pickle.objects.iter().map(|object| object.children().count()).sum();
    let mut search = Search {
        pickle,
        options,
        is_open,
        closed: Vec::new(),
        path: None,
        level: 0,
        found: Vec::new(),
        outcomes: 0,
        steps_left: MOST_EXTRA_STEPS + values + pickle.text.len(),
        name_bytes: 0,
    };
    search.visit(pickle.root, Role::Value)?;
    // Some subclasses of `dict` hold each item as an attribute too.
    search.found.sort_by(|a, b| a.0.cmp(&b.0));
    search.found.dedup();
    Ok(search.found)
}

/// For each object, whether it is a tensor or holds one. All others, such as configs and vocabularies, are never
/// searched, however large or tangled they are.
fn leads_to_tensor(pickle: &Pickle) -> Vec<bool> {
    // A way back to the root finds nothing new.
    let may_lead = |&child: &Value| {
        child != pickle.root && !matches!(pickle.object(child), Some(Object::Text(_) | Object::Global { .. }))
    };
    let mut links = Vec::new();
    for (parent, object) in pickle.objects.iter().enumerate() {
        for child in object.children().filter(may_lead) {
            if let Value::Object(child) = child {
                links.push((child, parent));
            }
        }
    }
    links.sort_unstable();

    let mut leads = vec![false; pickle.objects.len()];
    let is_tensor = |&index: &usize| Rebuilt::of(pickle, Value::Object(index)).is_some();
    let mut pending: Vec<usize> = (0..pickle.objects.len()).filter(is_tensor).collect();
    while let Some(index) = pending.pop() {
        if !std::mem::replace(&mut leads[index], true) {
            let first = links.partition_point(|&(child, _)| child < index);
            pending.extend(links[first..].iter().take_while(|link| link.0 == index).map(|&(_, parent)| parent));
        }
    }
    leads
}

/// A state dict may be empty. Anything else without a tensor is not the file that the user takes it for.
fn check_is_plain_dict(pickle: &Pickle) -> Result<()> {
    let calls = (0..pickle.objects.len()).filter_map(|index| pickle.call(Value::Object(index)));
    let mut callees = calls.map(|call| pickle.global(call.callee).unwrap_or(("an unknown", "class")));
    if let Some((module, name)) = callees.find(|callee| callee.0 != "collections") {
        bail!(Format, "", "it holds no tensor, but a call of {module:.80}.{name:.80}, and no code is run from files");
    }
    require!(matches!(pickle.object(pickle.root), Some(Object::Dict(_) | Object::Call(_))), "it holds no tensor");
    Ok(())
}

/// What a value is to the object that holds it.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Value,
    /// Its attributes.
    State,
    /// Its items, as a list of `[key, value]`.
    Pairs,
}

struct Search<'a, 'o> {
    pickle: &'a Pickle,
    options: &'o LoadOptions,
    /// Whether each object is worth entering: it leads to a tensor, and is not in `closed`.
    is_open: Vec<bool>,
    /// The objects around the value in hand, and those that were found to lead only back to them.
    closed: Vec<usize>,
    /// The name of the value in hand. The root has none, which is not the same as an empty key.
    path: Option<String>,
    level: usize,
    found: Entries<View<'a>>,
    /// How many paths have ended in anything but a closed object.
    outcomes: usize,
    steps_left: usize,
    name_bytes: u64,
}

impl<'a> Search<'a, '_> {
    /// Searches a value under the current name.
    ///
    /// As in Johnson's search for cycles, an object that gave nothing stays closed until one around it is reopened.
    /// Otherwise objects that all refer to each other would be tried in every order.
    fn visit(&mut self, value: Value, role: Role) -> Result<()> {
        let Some(index) = self.open_index(value) else { return Ok(()) };
        if self.level == MOST_LEVELS {
            return self.add(Err(Unsupported(format!("it is nested over {MOST_DEPTH} deep"))));
        }
        let closed_before = self.closed.len();
        let outcomes_before = self.outcomes;
        self.is_open[index] = false;
        self.closed.push(index);

        self.level += 1;
        self.visit_object(index, role)?;
        self.level -= 1;

        if self.outcomes > outcomes_before {
            self.closed.drain(closed_before..).for_each(|index| self.is_open[index] = true);
        }
        Ok(())
    }

    fn open_index(&self, value: Value) -> Option<usize> {
        if let Value::Object(index) = value { self.is_open[index].then_some(index) } else { None }
    }

    fn visit_object(&mut self, index: usize, role: Role) -> Result<()> {
        let pickle = self.pickle;
        match (Rebuilt::of(pickle, Value::Object(index)), &pickle.objects[index]) {
            (Some(Rebuilt::Tensor { view, attributes }), _) => {
                // The attributes of a tensor that is left out may be its parts, which mean nothing alone.
                let attributes = if view.is_ok() { attributes } else { Value::None };
                self.add(view)?;
                self.visit(attributes, Role::State)
            }
            (Some(Rebuilt::Wrapper { inner, attributes }), _) => {
                self.visit(inner, Role::Value)?;
                self.visit(attributes, Role::State)
            }
            (None, Object::List(items)) => self.visit_list(items, role),
            (None, Object::Dict(pairs)) => self.visit_pairs(pairs.as_chunks().0, role),
            (None, Object::Call(call)) => self.visit_instance(call),
            (None, _) => Ok(()),
        }
    }

    /// Names an object's tensors by its attributes, its keys or their positions, as Python code would reach them.
    fn visit_instance(&mut self, call: &Call) -> Result<()> {
        let pickle = self.pickle;
        match (pickle.global(call.callee), pickle.arguments(call)) {
            // Protocol 1 passes the contents of a subclass of `dict`, `list` or `tuple` in this way.
            (Some((_, "_reconstructor")), &[_, _, contents]) => self.visit(contents, Role::Value)?,
            // Python 2's.
            (Some(("collections", "OrderedDict")), &[pairs]) => self.visit(pairs, Role::Pairs)?,
            (Some(("collections" | "builtins" | "__builtin__", _)), &[contents]) => {
                self.visit(contents, Role::Value)?
            }
            _ => self.visit(call.arguments, Role::Value)?,
        }
        self.visit(call.keywords, Role::Value)?;
        // It may be a method of another object.
        self.visit(call.callee, Role::Value)?;
        self.visit_list(&call.items, Role::Value)?;
        self.visit_pairs(call.pairs.as_chunks().0, Role::Value)?;
        self.visit(call.state, Role::State)
    }

    fn visit_list(&mut self, items: &[Value], role: Role) -> Result<()> {
        let pickle = self.pickle;
        self.take_steps(items.len())?;
        // An object with `__slots__` has two dicts of attributes, of which the first may be absent.
        if let (Role::State, &[attributes, slots]) = (role, items)
            && (attributes == Value::None || pickle.dict(attributes).is_some())
            && pickle.dict(slots).is_some()
        {
            self.visit(attributes, Role::State)?;
            return self.visit(slots, Role::State);
        }
        for (position, &item) in items.iter().enumerate() {
            match (role, pickle.list(item)) {
                _ if self.open_index(item).is_none() => {}
                (Role::Pairs, Some(&[key, value])) => self.visit_pair(position, key, value)?,
                _ => self.enter(&position.to_string(), item)?,
            }
        }
        Ok(())
    }

    fn visit_pairs(&mut self, pairs: &[[Value; 2]], role: Role) -> Result<()> {
        self.take_steps(pairs.len())?;
        for (position, &[key, value]) in pairs.iter().enumerate() {
            match (role, self.pickle.bytes(key)) {
                // Without these keys a pickled module has the names of its state dict.
                (Role::State, Some(b"_parameters" | b"_buffers" | b"_modules")) => self.visit(value, Role::Value)?,
                // A recurrent layer lists its parameters a second time.
                (Role::State, Some(b"_flat_weights")) => {}
                _ => self.visit_pair(position, key, value)?,
            }
        }
        Ok(())
    }

    fn visit_pair(&mut self, position: usize, key: Value, value: Value) -> Result<()> {
        if self.open_index(key).is_some() {
            self.enter(&format!("key#{position}"), key)?;
        }
        if self.open_index(value).is_some() {
            self.enter(&spell_key(self.pickle, key).unwrap_or_else(|| format!("#{position}")), value)?;
        }
        Ok(())
    }

    /// Searches a value under the current name and one more key.
    fn enter(&mut self, key: &str, value: Value) -> Result<()> {
        self.take_steps(key.len() / 8)?;
        let parent_len = self.path.as_ref().map(String::len);
        let path = self.path.get_or_insert_default();
        _ = write!(path, "{}{key}", if parent_len.is_some() { "." } else { "" });
        if self.options.wants_any_of(path) {
            self.visit(value, Role::Value)?;
        } else {
            self.outcomes += 1;
        }
        match (&mut self.path, parent_len) {
            (Some(path), Some(len)) => path.truncate(len),
            (path, _) => *path = None,
        }
        Ok(())
    }

    fn add(&mut self, view: Entry<View<'a>>) -> Result<()> {
        self.outcomes += 1;
        let name = self.path.as_deref().unwrap_or("tensor");
        if self.options.wants(name) {
            self.name_bytes += name.len() as u64;
            self.found.push((name.into(), view));
        }
        let is_in_proportion = self.found.len() <= MOST_EXTRA_TENSORS + self.pickle.objects.len();
        self.check_expansion(is_in_proportion && self.name_bytes <= MOST_HEADER_BYTES)
    }

    fn take_steps(&mut self, count: usize) -> Result<()> {
        self.check_expansion(count <= self.steps_left)?;
        self.steps_left -= count;
        Ok(())
    }

    fn check_expansion(&self, is_within_limit: bool) -> Result<()> {
        require!(
            is_within_limit,
            "its pickle expands to too many names, such as {:?}; `select` or `exclude` entries in `load_with`",
            format!("{:.200}", self.path.as_deref().unwrap_or_default())
        );
        Ok(())
    }
}

/// A key that is a string, a number, `None` or a tuple of those, as text.
fn spell_key(pickle: &Pickle, key: Value) -> Option<String> {
    let spell = |value| match value {
        Value::None => Some("None".into()),
        Value::Int(number) => Some(number.to_string()),
        Value::Float(number) => Some(format!("{number:?}")),
        _ => pickle.name(pickle.latin1(value).unwrap_or(value)).map(String::from),
    };
    match pickle.list(key) {
        Some(items) if items.len() <= MOST_KEY_ITEMS => {
            let items: Vec<String> = items.iter().copied().map(spell).collect::<Option<_>>()?;
            Some(format!("({})", items.join(", ")))
        }
        _ => spell(key),
    }
}
