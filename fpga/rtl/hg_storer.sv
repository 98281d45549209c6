// Writes each finished tile of results to memory, where they follow one another. The last response ends the run.
module hg_storer (
    input logic clk,
    input logic reset,
    input logic start,
    input logic [57:0] first_beat,
    output logic done,

    input logic has_tile,
    input logic [6:0] last_row,
    input logic ends_run,
    output logic free_tile,
    output logic [8:0] read_beat,
    input logic [core_pkg::BEAT_BITS-1:0] read_data,

    output logic awvalid,
    input logic awready,
    output logic [63:0] awaddr,
    output logic [7:0] awlen,
    output logic wvalid,
    input logic wready,
    output logic [core_pkg::BEAT_BITS-1:0] wdata,
    output logic wlast,
    input logic bvalid
);
    localparam int BUFFER_CYCLES = core_pkg::BUFFER_CYCLES;

    logic [57:0] next_beat;
    logic [8:0] length;  // the tile's beats, less one
    logic [3:0] in_flight;  // beats that were read and not yet sent
    logic [7:0] unanswered;  // bursts
    logic can_address, is_reading, is_finishing;

    wire begins = has_tile && !is_reading && can_address && !unanswered[7];
    wire reads = is_reading && !in_flight[3];
    wire ends_burst = read_beat == length || &next_beat[5:0];
    assign free_tile = reads && read_beat == length;

    hg_bursts bursts (
        .clk, .reset, .is_idle(can_address), .start(begins), .first_beat(next_beat), .length({last_row, 2'b11}),
        .valid(awvalid), .ready(awready), .address(awaddr), .burst_length(awlen)
    );

    logic [BUFFER_CYCLES:0] stages;
    logic is_last;
    wire unused = &stages[BUFFER_CYCLES-1:0];
    hg_valid_delay #(BUFFER_CYCLES) valids (.clk, .reset, .in(reads), .out(stages));
    hg_delay #(1, BUFFER_CYCLES) last_delay (.clk, .in(ends_burst), .out(is_last));
    hg_queue #(core_pkg::BEAT_BITS + 1) queue (
        .clk, .reset, .push(stages[BUFFER_CYCLES]), .in({is_last, read_data}),
        .valid(wvalid), .ready(wready), .out({wlast, wdata})
    );

    wire finishes = is_finishing && can_address && unanswered == 0;
    always_ff @(posedge clk) begin
        if (start) next_beat <= first_beat;
        if (begins) begin
            is_reading <= 1'b1;
            read_beat <= '0;
            length <= {last_row, 2'b11};
        end
        if (reads) begin
            read_beat <= read_beat + 1'b1;
            next_beat <= next_beat + 1'b1;
        end
        if (free_tile) {is_reading, is_finishing} <= {1'b0, ends_run};
        if (finishes) is_finishing <= 1'b0;
        done <= finishes;
        in_flight <= in_flight + 4'(reads) - 4'(wvalid && wready);
        unanswered <= unanswered + 8'(awvalid && awready) - 8'(bvalid);
        if (reset) {is_reading, is_finishing, done, in_flight, unanswered} <= '0;
    end
endmodule
