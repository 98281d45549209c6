// Says which stages of a pipeline hold something: bit i is `in`, i cycles later.
module hg_valid_delay #(
    parameter int CYCLES = 1
) (
    input logic clk,
    input logic reset,
    input logic in,
    output logic [CYCLES:0] out
);
    logic [CYCLES:1] later;
    always_ff @(posedge clk) later <= reset ? '0 : out[CYCLES-1:0];
    assign out = {later, in};
endmodule
