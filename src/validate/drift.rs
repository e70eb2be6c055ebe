//! Fields that a schema does not name.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::fix::child_pointer;

/// The most fields reported from one body.
const MAX_FIELDS: usize = 20;
/// The most subschemas followed, which bounds a schema whose references multiply.
const MAX_VISITS: usize = 50_000;

/// What a schema, through all its branches, says of one place in a document.
#[derive(Default)]
pub struct Shape {
    fields: HashMap<String, Shape>,
    items: Option<Box<Shape>>,
    /// Whether it lists the fields here. If it does not, none is a surprise.
    lists_fields: bool,
    /// Whether it also describes fields that it does not name.
    is_open: bool,
}

struct Reader<'a> {
    root: &'a Value,
    references: Vec<&'a str>,
    visits: usize,
}

impl Shape {
    pub fn of(schema: &Value) -> Self {
        let mut shape = Self::default();
        Reader { root: schema, references: Vec::new(), visits: 0 }.read(schema, &mut shape);
        shape
    }

    /// Adds the pointers of `value`'s unnamed fields, with `*` for an array's items.
    pub fn unnamed(&self, value: &Value, at: &dyn Fn() -> String, found: &mut BTreeSet<String>) {
        match (value, &self.items) {
            (Value::Array(items), Some(shape)) => {
                items.iter().for_each(|item| shape.unnamed(item, &|| at() + "/*", found))
            }
            (Value::Object(fields), _) => {
                for (name, field) in fields {
                    let pointer = || child_pointer(&at(), name);
                    match self.fields.get(name) {
                        Some(shape) => shape.unnamed(field, &pointer, found),
                        None if self.lists_fields && !self.is_open && found.len() < MAX_FIELDS => {
                            _ = found.insert(pointer())
                        }
                        None => {}
                    }
                }
            }
            _ => {}
        }
    }
}

impl<'a> Reader<'a> {
    fn read(&mut self, schema: &'a Value, shape: &mut Shape) {
        self.visits += 1;
        let one_or_many =
            |value: &'a Value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            match keyword.as_str() {
                "properties" => {
                    shape.lists_fields = true;
                    for (name, field) in value.as_object().into_iter().flatten() {
                        self.read(field, shape.fields.entry(name.clone()).or_default());
                    }
                }
                "required" => one_or_many(value)
                    .iter()
                    .filter_map(Value::as_str)
                    .for_each(|name| _ = shape.fields.entry(name.into()).or_default()),
                "patternProperties" | "additionalProperties" | "unevaluatedProperties" => {
                    shape.is_open |= value.is_object()
                }
                "items" | "prefixItems" => one_or_many(value)
                    .iter()
                    .for_each(|item| self.read(item, shape.items.get_or_insert_default())),
                "allOf" | "anyOf" | "oneOf" | "if" | "then" | "else" => {
                    one_or_many(value).iter().for_each(|branch| self.read(branch, shape))
                }
                "dependentSchemas" => value
                    .as_object()
                    .into_iter()
                    .flatten()
                    .for_each(|(_, branch)| self.read(branch, shape)),
                "$ref" | "$dynamicRef" => self.follow(value.as_str().unwrap_or_default(), shape),
                _ => {}
            }
        }
    }

    fn follow(&mut self, reference: &'a str, shape: &mut Shape) {
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
        match target.filter(|_| !self.references.contains(&reference) && self.visits < MAX_VISITS) {
            Some(target) => {
                self.references.push(reference);
                self.read(target, shape);
                self.references.pop();
            }
            // What it names is not known, so nothing here is reported.
            None => shape.is_open = true,
        }
    }
}
