//! Array kernels for the places where DataFusion's answer is not Spark's.
//!
//! The binder has checked and cast the arguments, so a kernel knows their types. A call is fully described by the
//! kernel's name, its result type and [`OnError`]; time zones and patterns travel as literal arguments.

mod args;
pub mod cast;
mod collection;
mod datetime;
pub mod decimal;
mod number;
pub mod recompute;
pub mod regex;
mod text;

use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use datafusion::arrow::array::{ArrayRef, new_empty_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use args::Args;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OnError {
    Fail,
    Null,
}

#[derive(Debug)]
struct Kernel {
    name: &'static str,
    run: fn(&Args) -> Result<ArrayRef>,
    can_fail: bool,
    /// A NULL argument makes the result NULL.
    is_strict: bool,
}

const fn total(name: &'static str, run: fn(&Args) -> Result<ArrayRef>) -> Kernel {
    Kernel { name, run, can_fail: false, is_strict: true }
}

const fn fallible(name: &'static str, run: fn(&Args) -> Result<ArrayRef>) -> Kernel {
    Kernel { can_fail: true, ..total(name, run) }
}

const fn reads_nulls(kernel: Kernel) -> Kernel {
    Kernel { is_strict: false, ..kernel }
}

const KERNELS: [&[Kernel]; 7] = [
    cast::KERNELS,
    number::KERNELS,
    decimal::KERNELS,
    datetime::KERNELS,
    text::KERNELS,
    regex::KERNELS,
    collection::KERNELS,
];

/// Calls a kernel. Constants are folded at once, unless that fails: the failing branch may never be taken.
pub fn call(name: &str, args: impl IntoIterator<Item = Expr>, returns: DataType, on_error: OnError) -> Result<Expr> {
    let call = KernelCall::new(name, returns, on_error)?;
    let args: Vec<Expr> = args.into_iter().collect();
    let constants: Option<Vec<_>> =
        args.iter().map(|arg| arg.as_literal().cloned().map(ColumnarValue::Scalar)).collect();
    match constants.map(|constants| call.evaluate(&constants, 1)) {
        Some(Ok(ColumnarValue::Scalar(constant))) => Ok(lit(constant)),
        _ => Ok(ScalarUDF::new_from_impl(call).call(args)),
    }
}

/// Whether some value of its columns can make an expression from [`crate::Query::plan`] fail.
pub fn can_fail(expr: &Expr) -> bool {
    let fails = |call: &KernelCall| call.kernel.can_fail && call.on_error == OnError::Fail;
    expr.exists(|part| Ok(kernel_call(part).is_some_and(fails))).unwrap_or(true)
}

/// The arguments of an expression that calls the named kernel.
pub fn arguments_of<'a>(name: &str, expr: &'a Expr) -> Option<&'a [Expr]> {
    match expr {
        Expr::ScalarFunction(function) if kernel_call(expr)?.kernel.name == name => Some(&function.args),
        _ => None,
    }
}

fn kernel_call(expr: &Expr) -> Option<&KernelCall> {
    match expr {
        Expr::ScalarFunction(function) => function.func.inner().downcast_ref(),
        _ => None,
    }
}

#[derive(Debug)]
struct KernelCall {
    kernel: &'static Kernel,
    returns: DataType,
    on_error: OnError,
    /// Prefixed, because DataFusion's rules recognise some stock functions by name.
    name: String,
    signature: Signature,
    compiled: OnceLock<regex::JavaRegex>,
}

impl KernelCall {
    fn new(name: &str, returns: DataType, on_error: OnError) -> Result<Self> {
        let kernel = KERNELS.into_iter().flatten().find(|kernel| kernel.name == name);
        Ok(Self {
            kernel: kernel.ok_or_else(|| internal_datafusion_err!("no kernel is named {name}"))?,
            returns,
            on_error,
            name: format!("spark_{}{name}", if on_error == OnError::Null { "try_" } else { "" }),
            signature: Signature::variadic_any(Volatility::Immutable),
            compiled: OnceLock::new(),
        })
    }

    fn evaluate(&self, values: &[ColumnarValue], rows: usize) -> Result<ColumnarValue> {
        // To learn whether a condition rejects NULLs, DataFusion evaluates it on a column without a type.
        if self.kernel.is_strict && values.iter().any(|value| value.data_type().is_null()) {
            return Ok(ColumnarValue::Scalar(ScalarValue::try_new_null(&self.returns)?));
        }
        if values.iter().any(|value| matches!(value, ColumnarValue::Array(_))) {
            return Ok(ColumnarValue::Array((self.kernel.run)(&Args::new(self, values, rows)?)?));
        }
        if rows == 0 {
            // No row reaches the expression, so it must not fail.
            return Ok(ColumnarValue::Array(new_empty_array(&self.returns)));
        }
        let result = (self.kernel.run)(&Args::new(self, values, 1)?)?;
        Ok(ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?))
    }
}

impl PartialEq for KernelCall {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.returns == other.returns
    }
}

impl Eq for KernelCall {}

impl Hash for KernelCall {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, &self.returns).hash(state);
    }
}

impl ScalarUDFImpl for KernelCall {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn is_strict(&self) -> bool {
        self.kernel.is_strict
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.evaluate(&args.args, args.number_rows)
    }
}
