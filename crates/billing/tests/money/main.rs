//! What GPU time costs, and what tenants are charged.

mod billing;
mod bills;
mod causes;
mod cloud;
mod commitments;
mod filters;
mod focus;
mod node_prices;
mod prices;
mod rate_dates;
mod rental_change;
mod services;
mod spreading;
