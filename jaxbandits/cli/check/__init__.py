"""`jaxbandits check`: test this installation's back ends against each other and against known regrets."""
