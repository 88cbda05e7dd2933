mod apache_5;
mod closing;
mod commit;
mod damage;
mod delivery;
mod group;
mod send_back;
mod world;
