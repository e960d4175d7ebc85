//! A stand-in for the shop's database and its payment provider.

use std::sync::{Arc, Mutex};

use haltable::ToolError;

const NO_SUCH_ORDER: &str = "the customer has no such order; ask them to check its number";

#[derive(Clone, serde::Serialize)]
pub struct Order {
    pub number: u32,
    pub customer: &'static str,
    pub item: &'static str,
    pub status: &'static str,
    /// Free text that the shop's staff have written.
    pub notes: &'static str,
    /// The idempotency key of the request that refunded the order.
    #[serde(skip)]
    refund_key: Option<String>,
}

/// Clones share the same orders.
#[derive(Clone)]
pub struct Shop {
    orders: Arc<Mutex<Vec<Order>>>,
}

impl Shop {
    pub fn sample() -> Self {
        let order = Order {
            number: 1001,
            customer: "ann",
            item: "Router X1",
            status: "shipped",
            notes: "Paid by phone with the card 4111111111111111.",
            refund_key: None,
        };
        Self { orders: Arc::new(Mutex::new(vec![order])) }
    }

    pub fn order(&self, customer: &str, number: u32) -> Result<Order, ToolError> {
        let mut orders = self.orders.lock().unwrap();
        find(&mut orders, customer, number).cloned()
    }

    /// Refunds an order. A request that repeats the first one's `key` succeeds, and pays nothing.
    pub fn refund(&self, customer: &str, number: u32, key: &str) -> Result<(), ToolError> {
        let mut orders = self.orders.lock().unwrap();
        let order = find(&mut orders, customer, number)?;
        if order.refund_key.as_ref().is_some_and(|first| first != key) {
            return Err("the order has already been refunded".into());
        }
        order.status = "refunded";
        order.refund_key = Some(key.to_owned());
        Ok(())
    }

    /// Marks an order as replaced. Doing so again changes nothing.
    pub fn replace(&self, customer: &str, number: u32) -> Result<Order, ToolError> {
        let mut orders = self.orders.lock().unwrap();
        let order = find(&mut orders, customer, number)?;
        order.status = "replaced";
        Ok(order.clone())
    }
}

fn find<'a>(
    orders: &'a mut [Order],
    customer: &str,
    number: u32,
) -> Result<&'a mut Order, ToolError> {
    let order =
        orders.iter_mut().find(|order| order.customer == customer && order.number == number);
    Ok(order.ok_or(NO_SUCH_ORDER)?)
}
