mod apache_5;
mod delivery;
mod group;
mod send_back;
mod world;
