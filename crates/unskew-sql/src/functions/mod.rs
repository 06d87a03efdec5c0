//! The functions and operators on offer. Each checks and casts its arguments, and builds a typed expression.

mod aggregate;
pub mod arithmetic;
pub mod collection;
pub mod comparison;
pub mod conditional;
mod datetime;
mod math;
pub mod text;
mod window;

use std::ops::RangeInclusive;

use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, lit};

use crate::error::{mistake, refusal};
use crate::time::Zone;
use crate::types::Type;
use crate::value::{Value, names};
pub use window::Window;

const MANY: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Scalar,
    Aggregate,
    Window,
}

pub struct Function {
    /// Its names, with spaces between them.
    names: &'static str,
    arity: RangeInclusive<usize>,
    build: fn(&mut Call) -> Result<Value>,
}

const fn function(
    names: &'static str,
    arity: RangeInclusive<usize>,
    build: fn(&mut Call) -> Result<Value>,
) -> Function {
    Function { names, arity, build }
}

const FUNCTIONS: [(Kind, &[Function]); 7] = [
    (Kind::Aggregate, aggregate::FUNCTIONS),
    (Kind::Window, window::FUNCTIONS),
    (Kind::Scalar, conditional::FUNCTIONS),
    (Kind::Scalar, math::FUNCTIONS),
    (Kind::Scalar, text::FUNCTIONS),
    (Kind::Scalar, datetime::FUNCTIONS),
    (Kind::Scalar, collection::FUNCTIONS),
];

/// The name of every function that a query may call.
pub fn function_names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.into_iter().flat_map(|(_, functions)| functions).flat_map(|function| function.names.split(' '))
}

pub fn find(name: &str) -> Option<(Kind, &'static Function)> {
    let mut all =
        FUNCTIONS.into_iter().flat_map(|(kind, functions)| functions.iter().map(move |function| (kind, function)));
    all.find(|(_, function)| function.names.split(' ').any(|known| known == name))
}

/// What every expression of one query shares.
#[derive(Clone, Copy)]
pub struct Clock {
    pub zone: Zone,
    /// When the query was planned, in microseconds.
    pub now: i64,
}

pub struct Call {
    /// In lower case.
    pub name: String,
    pub args: Vec<Value>,
    pub zone: Zone,
    pub now: i64,
    pub distinct: bool,
    pub ignores_nulls: bool,
    pub filter: Option<Expr>,
    pub window: Option<Window>,
    /// Tells this call in the text from all others.
    pub site: i64,
    /// How Spark prints the call, where that is not its name and arguments.
    shown: Option<String>,
}

impl Call {
    pub fn new(name: &str, args: Vec<Value>, Clock { zone, now }: Clock) -> Self {
        let name = name.to_lowercase();
        Self {
            name,
            args,
            zone,
            now,
            distinct: false,
            ignores_nulls: false,
            filter: None,
            window: None,
            site: 0,
            shown: None,
        }
    }

    pub fn build(&mut self, function: &Function) -> Result<Value> {
        if !function.arity.contains(&self.args.len()) {
            let wanted = match (*function.arity.start(), *function.arity.end()) {
                (1, 1) => "1 argument".to_string(),
                (least, MANY) => format!("{least} or more arguments"),
                (least, most) if least == most => format!("{least} arguments"),
                (least, most) => format!("{least} to {most} arguments"),
            };
            return Err(mistake(format!("`{}` is supported with {wanted}, not with {}", self.name, self.args.len())));
        }
        let value = (function.build)(self)?;
        let distinct = if self.distinct { "DISTINCT " } else { "" };
        let name = self.shown.take().unwrap_or_else(|| format!("{}({distinct}{})", self.name, names(&self.args)));
        Ok(Value { is_written_literal: false, ..value.named(name) })
    }

    /// Spark prints the call under another name.
    fn show_as(&mut self, name: &str) -> &mut Self {
        self.shown = Some(format!("{name}({})", names(&self.args)));
        self
    }

    fn show_upper(&mut self) -> &mut Self {
        self.show_as(&self.name.to_uppercase())
    }

    /// Spark prints the call without the defaults that follow.
    fn show_as_written(&mut self) -> &mut Self {
        self.show_as(&self.name.clone())
    }

    /// Gives an optional argument its default.
    fn or_default(&mut self, index: usize, value: Value) -> &mut Self {
        if self.args.len() == index {
            self.args.push(value);
        }
        self
    }

    fn ty(&self, index: usize) -> Type {
        self.args[index].ty
    }

    fn wrong_type(&self, index: usize, wanted: impl std::fmt::Display) -> DataFusionError {
        let Value { name, ty, .. } = &self.args[index];
        mistake(format!("`{}` needs {wanted} as argument {}, but `{name}` is {ty}", self.name, index + 1))
    }

    /// An argument, implicitly cast.
    fn arg(&self, index: usize, ty: Type) -> Result<Value> {
        match self.ty(index).coerces_to(ty) {
            true => self.args[index].clone().cast(ty, self.zone),
            false => Err(self.wrong_type(index, ty)),
        }
    }

    /// An argument that may be any number. Text counts as DOUBLE.
    fn number(&self, index: usize) -> Result<Value> {
        match self.ty(index) {
            ty if ty.is_number() => self.arg(index, ty),
            Type::Text | Type::Null => self.arg(index, Type::Double),
            _ => Err(self.wrong_type(index, "a number")),
        }
    }

    fn not_constant(&self, index: usize) -> DataFusionError {
        refusal(format!("`{}` with anything but a constant as argument {}", self.name, index + 1))
    }

    fn constant_text(&self, index: usize) -> Result<String> {
        self.arg(index, Type::Text)?.constant_text().map(String::from).ok_or_else(|| self.not_constant(index))
    }

    fn constant_int(&self, index: usize) -> Result<i32> {
        self.arg(index, Type::Int)?
            .constant_integer()
            .map(|number| number as i32)
            .ok_or_else(|| self.not_constant(index))
    }

    fn constant_boolean(&self, index: usize) -> Result<bool> {
        let constant = self.arg(index, Type::Boolean)?.expr;
        [true, false].into_iter().find(|&known| constant == lit(known)).ok_or_else(|| self.not_constant(index))
    }

    fn cast_args(&self, types: &[Type]) -> Result<Vec<Expr>> {
        types.iter().enumerate().map(|(index, &ty)| Ok(self.arg(index, ty)?.expr)).collect()
    }

    /// Calls a kernel on the arguments, cast to these types.
    fn kernel(&self, name: &str, types: &[Type], returns: Type) -> Result<Value> {
        Value::kernel(name, self.cast_args(types)?, returns, self.zone)
    }

    /// Calls the kernel that has the function's own name.
    fn own_kernel(&self, types: &[Type], returns: Type) -> Result<Value> {
        self.kernel(&self.name, types, returns)
    }

    fn typed_null(&self, ty: Type) -> Result<Value> {
        Value::null().cast(ty, self.zone)
    }
}
