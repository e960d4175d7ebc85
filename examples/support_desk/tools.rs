//! The tools that read and refund a customer's orders.

use haltable::tool::{IntoTool, Nature};
use haltable::{DynTool, ExecuteContext, ToolError};

use crate::shop::{Order, Shop};

/// The signed-in customer, and the shop that has their orders.
pub struct Account {
    pub customer: String,
    pub shop: Shop,
}

/// Looks up one of the customer's orders.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct LookUpOrder {
    /// The number on the receipt.
    order: u32,
}

pub async fn look_up_order(args: LookUpOrder, cx: ExecuteContext) -> Result<Order, ToolError> {
    let account = cx.value::<Account>().ok_or("nobody is signed in")?;
    account.shop.order(&account.customer, args.order)
}

/// Refunds one of the customer's orders in full.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    /// The number on the receipt.
    order: u32,
}

async fn refund(args: Refund, cx: ExecuteContext) -> Result<String, ToolError> {
    let account = cx.value::<Account>().ok_or("nobody is signed in")?;
    account.shop.refund(&account.customer, args.order, &cx.idempotency_key())?;
    Ok(format!("Order {} is refunded.", args.order))
}

pub fn refund_tool() -> impl IntoTool {
    DynTool::builder(refund).nature(|_| Nature::changes().uninterruptible().repeatable())
}

/// Sends the customer a new router in place of a broken one.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct ReplaceOrder {
    /// The number on the receipt.
    order: u32,
    /// The colour of the new router.
    colour: String,
}

async fn replace_order(args: ReplaceOrder, cx: ExecuteContext) -> Result<String, ToolError> {
    let account = cx.value::<Account>().ok_or("nobody is signed in")?;
    let order = account.shop.replace(&account.customer, args.order)?;
    Ok(format!("A {} {} has left the warehouse.", args.colour, order.item))
}

pub fn replace_order_tool() -> impl IntoTool {
    DynTool::builder(replace_order).nature(|_| Nature::changes().repeatable())
}
